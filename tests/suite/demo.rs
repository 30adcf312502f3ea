//! `walmask demo`, as someone runs it who has only the binary.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Signal, geteuid};
use walmask::demo::cleanup::Scratch;

use crate::harness::{Lab, Outcome, Running, environment_of, wait_until, walmask};

/// A folder that anyone may enter, with an empty `tmp` for the demo's files.
struct Playground(Scratch);

impl Playground {
    fn new() -> Self {
        let playground = Self(Scratch::inside(Path::new("/tmp")).unwrap());
        fs::create_dir(playground.tmp()).unwrap();
        fs::set_permissions(playground.0.path(), Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(playground.tmp(), Permissions::from_mode(0o1777)).unwrap();
        playground
    }

    fn tmp(&self) -> PathBuf {
        self.0.path().join("tmp")
    }

    /// An installed copy of the binary, away from the source tree and with no home folder.
    fn demo(&self) -> Command {
        let installed = self.0.path().join("walmask");
        // If this process wrote the copy, another test's fork could hold it open and make it busy.
        let mut install = Command::new("install");
        assert!(install.arg(env!("CARGO_BIN_EXE_walmask")).arg(&installed).status().unwrap().success());
        let mut demo = Command::new(installed);
        demo.arg("demo").env_clear().envs(environment_of(&walmask(&[])));
        demo.current_dir(self.tmp()).env("TMPDIR", self.tmp()).env_remove("XDG_CACHE_HOME");
        demo
    }

    /// Files, and processes that have a path in this folder in their command line.
    fn leftovers(&self) -> Vec<String> {
        let processes = Command::new("ps").args(["-A", "-ww", "-o", "args"]).output().unwrap().stdout;
        let processes = String::from_utf8_lossy(&processes);
        let inside = format!("{}/", self.0.path().display());
        let ours = processes.lines().filter(|line| line.contains(&inside));
        let files =
            fs::read_dir(self.tmp()).unwrap().map(|entry| entry.unwrap().path().display().to_string());
        files.chain(ours.map(str::to_owned)).collect()
    }
}

#[track_caller]
fn assert_shows_the_whole_job(outcome: Outcome) {
    let outcome = outcome.succeeded().says("pseudonym.wasm").says("ada@analytical.test").says("Grace Hopper");
    let masked: Vec<_> = outcome.stdout.lines().filter(|line| line.starts_with("  masked")).collect();
    assert_eq!(masked.len(), 5, "{outcome}");
    assert!(["A. L.", "@example.com", "*******4320"].iter().all(|it| masked[0].contains(it)), "{outcome}");
    assert!(masked[2].contains("G. H.") && !masked.concat().contains(".test"), "{outcome}");

    let figures = outcome.stdout.lines().filter_map(|line| line.split_once(" µs")?.0.rsplit(' ').next());
    let measured: Vec<_> = figures.map(|figure| figure.parse::<f64>().unwrap() > 0.0).collect();
    assert_eq!(measured, [true; 4], "{outcome}");
}

/// When the tests run as root, so does this demo.
#[test]
fn it_shows_the_whole_job_and_cleans_up() {
    let playground = Playground::new();
    let mut demo = playground.demo();
    demo.envs([("PGPORT", "1"), ("PGDATA", "/nonexistent"), ("LC_ALL", "xx_XX.UTF-8"), ("RUST_LOG", "off")]);

    assert_shows_the_whole_job(Running::start(&mut demo).wait());
    assert_eq!(playground.leftovers(), [""; 0]);
}

#[test]
fn it_works_for_an_ordinary_user_in_a_folder_that_is_not_theirs() {
    let playground = Playground::new();
    let mut demo = playground.demo();
    demo.current_dir("/");
    if geteuid().is_root() {
        let id = |flag| {
            let output = Command::new("id").args([flag, "nobody"]).output().unwrap();
            String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
        };
        demo.uid(id("-u")).gid(id("-g"));
    }

    assert_shows_the_whole_job(Running::start(&mut demo).wait());
    assert_eq!(playground.leftovers(), [""; 0]);
}

#[test]
fn a_signal_leaves_nothing_behind() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let playground = Playground::new();
        let demo = Running::start(&mut playground.demo());
        demo.wait_until("the pipeline to start", || demo.stdout().contains("2. The snapshot"));
        assert!(playground.leftovers().iter().any(|leftover| leftover.contains("postgres")));

        demo.signal(signal);

        if signal == Signal::KILL {
            wait_until("the cleanup", || playground.leftovers().is_empty());
        } else {
            demo.wait().says("interrupted");
            assert_eq!(playground.leftovers(), [""; 0]);
        }
    }
}

#[test]
fn without_postgres_it_says_how_to_get_one() {
    let playground = Playground::new();
    let outcome = Running::start(playground.demo().env("WALMASK_PG_BIN", playground.tmp())).wait();

    assert!(!outcome.status.success());
    outcome.says("error[demo-failed]").says("apt install postgresql");
}

#[test]
fn the_embedded_plugin_behaves_as_a_fresh_build_does() {
    let lab = Lab::start(
        "create table people (id int primary key, a text, b text, c text, d text);
         insert into people select id, v, v, v, v
         from unnest(array['Ada Lovelace', ' é  漢 🦀 ', 'x', '', null]) with ordinality as samples (v, id)",
    );
    lab.plugin("fresh", "pseudonym");
    lab.set("plugins.embedded.path", concat!(env!("CARGO_MANIFEST_DIR"), "/src/demo/pseudonym.wasm"));
    for (column, mask) in [
        ("a", "fresh.initials"),
        ("b", "embedded.initials"),
        ("c", "fresh.address"),
        ("d", "embedded.address"),
    ] {
        lab.mask(&format!("people.{column}"), mask);
    }

    let rows: [_; 5] = lab.deliver();
    assert_eq!(rows[0].after("a"), "A. L.");
    for row in rows {
        assert_eq!(
            [row.after("a"), row.after("c")],
            [row.after("b"), row.after("d")],
            "run `make demo-plugin`"
        );
    }
}
