//! A component that imports WASI runs, and reaches nothing through it.

use std::collections::HashSet;
use std::fs;
use std::sync::LazyLock;

use crate::harness::Lab;
use crate::plugin_guide::shell;

const NOTES: &str = "create table notes (id serial primary key, body text)";

static COMPONENT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let lab = Lab::start(NOTES);
    lab.write("app.py", include_str!("../plugins/python/without_sdk.py"));
    lab.write("plugin.wit", walmask_sdk::sources::WIT);
    shell(&lab, "componentize-py --wit-path plugin.wit --world plugin componentize app").succeeded();
    // The first load compiles it, which may take longer than the harness waits.
    shell(&lab, "walmask plugin inspect index.wasm").succeeded().says("wasi:filesystem/types");
    fs::read(lab.path("index.wasm")).unwrap()
});

fn masked_by(mask: &str) -> Lab {
    let lab = Lab::start(NOTES);
    lab.write("wasi.wasm", &*COMPONENT);
    lab.set("plugins.wasi.path", "wasi.wasm");
    lab.mask("notes.body", mask);
    lab.env("RUST_LOG", "trace");
    lab
}

fn attempt<const N: usize>(lab: &Lab, values: [&str; N]) -> [String; N] {
    lab.sql(&format!("insert into notes (body) values ('{}')", values.join("'), ('")));
    lab.deliver::<N>().map(|row| row.after("body").as_str().unwrap().to_owned())
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn no_file_socket_variable_or_real_time_is_reachable_and_no_print_reaches_a_log() {
    let lab = masked_by("wasi.stable");
    assert_eq!(
        attempt(&lab, ["read", "write", "socket", "variables", "clock", "canary"]),
        ["FileNotFoundError", "FileNotFoundError", "PermissionError", "0", "946684800.0", ""]
    );
    assert!(!lab.path("made-by-plugin").exists());
    assert_eq!(attempt(&lab, ["seeded"]), attempt(&lab, ["seeded"]));

    lab.sql("insert into notes (body) values ('urandom')");
    lab.try_catch_up().failed("mask-failed").says("it asked for randomness, but is declared deterministic");
    lab.assert_nowhere("canary");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_mask_that_is_not_deterministic_has_new_randomness_after_each_restart() {
    let lab = masked_by("wasi.fresh");
    let draws: HashSet<_> = (0..2).flat_map(|_| attempt(&lab, ["seeded", "urandom"])).collect();
    assert_eq!(draws.len(), 4);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn plugin_test_reports_each_denied_or_fixed_call_though_the_plugin_swallows_it() {
    let lab = masked_by("wasi.stable");
    let test = |settings: &str, inputs: &[&str]| {
        let cases: String = inputs.iter().map(|input| format!("{{ input = '{input}' }},")).collect();
        lab.write(
            "cases.toml",
            format!("[[tests]]\nmask = 'stable'\ngenerate = 0\n{settings}\ncases = [{cases}]"),
        );
        lab.walmask(&["plugin", "test", "wasi.wasm", "--cases", "cases.toml", "--mask", "stable"])
    };

    (test("", &["read", "socket", "clock"]).failed("plugin-test").says("3 of 3 cases"))
        .says("| out read\n     | err read")
        .says("denied: wasi:filesystem/types#open-at for \"config.toml\", first on \"read\"")
        .says("was denied the network on \"socket\"")
        .says("fixed answer: wasi:clocks/wall-clock#now, first on \"clock\"")
        .says("fixed answer: wasi:cli/environment#get-environment")
        .says("may_be_denied = true");
    test("may_be_denied = true", &["read"]).succeeded().says("denied: wasi:filesystem");
    test("", &["exit"]).failed("plugin-test").says("it tried to exit");
}
