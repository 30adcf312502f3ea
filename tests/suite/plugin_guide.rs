//! Follows docs/plugin-guide.md block by block, outside the repository.
//!
//! A Python component takes long to compile, so there is one: the guide's, with the Python example and
//! tests/plugins/python built in.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::harness::{KEY, Lab, Outcome, environment_of, hash_with};

const GUIDE: &str = include_str!("../../docs/plugin-guide.md");
const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const USERS: &str = "create table users (id int primary key, name text, login text unique);
                     insert into users values (1, 'Ada Lovelace', 'countess'), (2, null, 'nobody')";

/// The code blocks of a section.
fn blocks<const N: usize>(heading: &str) -> [&'static str; N] {
    let section = GUIDE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let blocks = section.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1);
    blocks.collect::<Vec<_>>().try_into().unwrap()
}

/// Runs commands as an author would, with walmask and the toolchains installed. Compilers take as long as
/// they take, so there is no time limit.
pub fn shell(lab: &Lab, commands: &str) -> Outcome {
    let installed = [
        Path::new(env!("CARGO_BIN_EXE_walmask")).with_file_name(""),
        Path::new(ROOT).join("target/test-venv/bin"),
    ];
    let path = env::join_paths(installed.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())));
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", commands]).current_dir(lab.path("")).envs(environment_of(&lab.command(&[])));
    shell.env("PATH", path.unwrap());
    // npm and Go keep the developer's registries and downloads, which the harness's HOME lacks.
    let home = env::home_dir().unwrap();
    for (name, usual) in [
        ("NPM_CONFIG_USERCONFIG", ".npmrc"),
        ("NPM_CONFIG_CACHE", ".npm"),
        ("GOENV", ".config/go/env"),
        ("GOPATH", "go"),
    ] {
        shell.env(name, env::var_os(name).unwrap_or_else(|| home.join(usual).into()));
    }
    // The dependencies are those that the workspace's own plugins were built with.
    shell.env("CARGO_TARGET_DIR", Path::new(ROOT).join("target/wasm")).env("CARGO_NET_OFFLINE", "true");
    let output = shell.env("CARGO_PROFILE_DEV_DEBUG", "false").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { status: output.status, stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn edit(lab: &Lab, file: &str, change: impl FnOnce(String) -> String) {
    lab.write(file, change(fs::read_to_string(lab.path(file)).unwrap()));
}

/// The sections that all languages share.
fn build_test_and_run(lab: &Lab) {
    let [cases, commands] = blocks("Build and test");
    edit(lab, "acme/cases.toml", |file| file + "\n" + cases);
    (shell(lab, commands).succeeded().never_says("warning[").says("0 failed").says("ns a value"))
        .says("ok   example(text): 2 of 2 cases, 1000 generated rows")
        .says("ok   initials(text): 2 of 2 cases");

    let [config, run] = blocks("Run it");
    lab.rules(config);
    shell(lab, run).succeeded();
    lab.sql("insert into users values (3, 'Grace B. Hopper', 'admiral')");
    let [ada, nobody] = &lab.events()[..] else { panic!("the snapshot is not two rows") };
    let [grace] = lab.deliver();
    assert_eq!([ada.after("name"), grace.after("name")], ["A.L.", "G.B.H."]);
    assert!(nobody.after("name").is_null());
    assert_eq!(grace.after("login"), &format!("member-{}", &hash_with(KEY, "example", "admiral")[..20]));
    lab.assert_nowhere("countess");
}

/// A compiler with the wasm target, which the one on the `PATH` may lack.
pub fn wasm_rustc() -> String {
    let output = Command::new(Path::new(ROOT).join("scripts/wasm-rustc")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn the_rust_guide_leads_to_masked_rows() {
    crate::harness::plugins::build("faulty");
    let lab = Lab::start(USERS);
    lab.env("RUSTC", &wasm_rustc());
    let [new, function, list, unit_tests] = blocks("Start in Rust");
    shell(&lab, new).succeeded();
    fs::copy(Path::new(ROOT).join("Cargo.lock"), lab.path("acme/Cargo.lock")).unwrap();
    edit(&lab, "acme/src/lib.rs", |source| {
        let (before, rest) = source.split_once("walmask_sdk::masks! {").unwrap();
        [before, function, list, rest.split_once("}\n").unwrap().1].concat()
    });
    shell(&lab, unit_tests).succeeded().says("2 passed").never_says("warning");
    build_test_and_run(&lab);

    let built = fs::read(lab.path("acme/plugin.wasm")).unwrap();
    edit(&lab, "acme/src/lib.rs", |source| source.replace("name: &str", "name: Vec<u8>"));
    shell(&lab, "walmask plugin build acme").failed("plugin-build").says("this function cannot be a mask");
    assert!(fs::read(lab.path("acme/plugin.wasm")).unwrap() == built);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn the_javascript_guide_leads_to_masked_rows() {
    let lab = Lab::start(USERS);
    let [new, function, unit_tests] = blocks("Start in JavaScript");
    shell(&lab, new).succeeded();
    edit(&lab, "acme/plugin.js", |source| source + "\n" + function);
    shell(&lab, unit_tests).succeeded().says("pass 2");
    build_test_and_run(&lab);

    fs::rename(lab.path("acme/plugin.js"), lab.path("acme/plugin.ts")).unwrap();
    edit(&lab, "acme/plugin.ts", |source| source.replace("(name) =>", "(name: string) =>"));
    shell(&lab, &format!("{unit_tests}cd acme\nnpm run check")).succeeded().says("pass 2");
    edit(&lab, "acme/plugin.ts", |source| source.replace("name: string", "name: number"));
    assert!(!shell(&lab, "cd acme\nnpm run check").says("error TS").status.success());
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn the_go_guide_leads_to_masked_rows() {
    let lab = Lab::start(USERS);
    let [new, file, unit_tests] = blocks("Start in Go");
    shell(&lab, new).succeeded();
    lab.write("acme/initials.go", file);
    shell(&lab, unit_tests).succeeded().says("ok  \tmasks");
    build_test_and_run(&lab);

    let built = fs::read(lab.path("acme/plugin.wasm")).unwrap();
    // A toolchain that Go has fetched lies in its module cache.
    shell(&lab, "GOMODCACHE=$(go env GOROOT)/src walmask plugin build acme").succeeded();
    assert!(fs::read(lab.path("acme/plugin.wasm")).unwrap() == built);
    lab.write("acme/early.go", "package main\nfunc init() { panic(`no names`) }");
    shell(&lab, "walmask plugin build acme\nwalmask plugin test acme").says("it said \"panic: no names\"");
    lab.write("acme/early.go", "package main\nimport `crypto/rand`\nvar salt = rand.Text()");
    let outcome = shell(&lab, "walmask plugin build acme\nwalmask plugin test acme");
    assert!(!outcome.says("main used crypto/rand outside a mask").status.success());
}

static PYTHON: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let lab = Lab::start(USERS);
    let [new, function, unit_tests] = blocks("Start in Python");
    shell(&lab, new).succeeded();
    edit(&lab, "acme/plugin.py", |source| source + "\n\n" + function);
    shell(&lab, unit_tests).succeeded().says("Ran 2 tests");

    let source = |file: &str| fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
    lab.write("acme/identity.py", source("plugins/examples/identity/plugin.py"));
    lab.write("acme/packages/awkward.py", source("tests/plugins/python/awkward.py"));
    edit(&lab, "acme/plugin.py", |plugin| plugin + "\nimport awkward, identity\n");
    let their_cases =
        source("plugins/examples/identity/cases.toml") + &source("tests/plugins/python/cases.toml");
    edit(&lab, "acme/cases.toml", |cases| cases + &their_cases);
    build_test_and_run(&lab);
    fs::read(lab.path("acme/plugin.wasm")).unwrap()
});

fn lab_with_python(schema: &str) -> Lab {
    let lab = Lab::start(schema);
    lab.write("py.wasm", &*PYTHON);
    lab.set("plugins.py.path", "py.wasm");
    lab
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn the_python_guide_leads_to_masked_rows() {
    LazyLock::force(&PYTHON);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn python_s_randomness_never_repeats_across_rows_or_restarts() {
    let lab = lab_with_python("create table draws (id serial primary key, source text)");
    lab.mask("draws.source", "py.fresh");
    let mut seen = HashSet::new();
    for _ in 0..2 {
        lab.sql(
            "insert into draws (source) select source from generate_series(1, 2),
             unnest('{random,imported,early,late,secrets,urandom,large,uuid}'::text[]) source",
        );
        seen.extend(lab.deliver::<16>().map(|row| row.after("source").to_string()));
    }
    assert_eq!(seen.len(), 32);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn python_s_prints_and_errors_are_shown_by_plugin_test_and_never_by_run() {
    let lab = lab_with_python("create table notes (id int primary key, body text)");
    lab.env("RUST_LOG", "trace");
    lab.mask("notes.body", "py.attempt");
    lab.sql("insert into notes values (1, 'canary')");
    let [row] = lab.deliver();
    assert_eq!(row.after("body"), "6 characters, 0 variables");
    lab.sql("insert into notes values (3, 'now')");
    let [row] = lab.deliver();
    assert_eq!(row.after("body"), "2000-01-01 00:00:00 946684800.0");
    lab.sql("insert into notes values (2, 'raise canary')");
    lab.try_catch_up().failed("mask-failed").says("`py.attempt` failed on public.notes.body");
    lab.assert_nowhere("canary");

    let misdeeds = [
        (
            "raise canary",
            "| saw raise canary\n     | and on stderr raise canary\n     | packages/awkward.py:",
        ),
        ("raise", "| ValueError: cannot mask raise"),
        ("random", "deterministic=False"),
        ("file", "denied: wasi:filesystem/types#open-at for \"plugin.py\", first on \"file\""),
        ("socket", "denied: wasi:sockets/tcp-create-socket#create-tcp-socket"),
        ("tls", "cannot use ssl.create_default_context"),
        ("import", "import test_plugin at the top of the plugin"),
        ("swallow", "for \"test_plugin.py\"; it went on, so its result may be wrong"),
        ("exit", "| SystemExit"),
        ("recurse", "| RecursionError"),
        ("hoard", "failed on \"hoard\": it needs more than its memory_mb of 64"),
        ("spin", "failed on \"spin\": it ran longer than its timeout_ms of 3000"),
    ];
    let cases = misdeeds.map(|(input, _)| format!("{{ input = '{input}' }}")).join(", ");
    lab.write("cases.toml", format!("[[tests]]\nmask = 'attempt'\ngenerate = 0\ncases = [{cases}]"));
    let test = "plugin test py.wasm --cases cases.toml --mask attempt --memory-mb 64 --timeout-ms 3000";
    let outcome =
        lab.walmask(&test.split(' ').collect::<Vec<_>>()).failed("plugin-test").says("1 of 12 cases");
    misdeeds.iter().fold(outcome, |outcome, (_, words)| outcome.says(words));
}
