//! `walmask plugin …`, where no compiler is needed.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::harness::{Outcome, Running, hex, plugins, walmask};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A plugin's folder.
struct Folder(TempDir);

impl Folder {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(package: &str, cases: impl AsRef<[u8]>) -> Self {
        let folder = Self::empty();
        folder.write("plugin.wasm", plugins::build(package));
        folder.write("cases.toml", cases);
        folder
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(file), contents).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    fn plugin(&self, arguments: &[&str]) -> Outcome {
        Running::start(walmask(&["plugin"]).args(arguments).current_dir(self.0.path())).wait()
    }
}

#[test]
fn the_compiled_plugin_of_each_interface_version_still_loads_and_gives_its_results() {
    let fixtures = Path::new(ROOT).join("tests/fixtures");
    let plugin = |arguments: &[&str]| {
        Running::start(walmask(&["plugin"]).args(arguments).current_dir(&fixtures)).wait().succeeded()
    };
    let current = walmask_sdk::sources::WIT.split(['@', ';']).nth(1).unwrap();
    for version in ["1.0.0", current] {
        let folder = format!("plugin-{version}");
        assert_eq!(plugin(&["inspect", &folder, "--json"]).json()["interface"], version);
        plugin(&["test", &folder, "--cases", "plugin-cases.toml"]).says("6 passed, 0 failed");
    }
}

#[test]
fn the_rust_examples_pass_their_cases() {
    for (package, cases) in
        [("national-id", "3 of 3 cases, 1000 generated"), ("scrubber", "2 of 2 cases, 1000 generated")]
    {
        let own_cases = fs::read(format!("{ROOT}/plugins/examples/{package}/cases.toml")).unwrap();
        Folder::with(package, own_cases).plugin(&["test"]).succeeded().says(cases);
    }
}

#[test]
fn a_case_that_fails_is_shown_with_its_line_and_the_plugin_s_own_words() {
    let cases = "[[tests]]\nmask = 'PANIC'\ngenerate = 0\ncases = [\n\
                 { input = 'four', output = '5' },\n\
                 { input = 'four', matches = '[0-3]' },\n\
                 { input = 'four', fails = true },\n\
                 { input = 'poison ivy', fails = true },\n\
                 { input = 'four', output = 4 }]\n\
                 [[tests]]\nmask = 'fail'\ncases = [{ input = 'poison oak', fails = true }]\nmay_fail = true\n\
                 [[tests]]\nmask = 'fail'\nrefused = 'anything'";
    let folder = Folder::with("faulty", cases);

    (folder.plugin(&["test", ".", "--mask", "panic"]).failed("plugin-test").says("1 of 5 cases"))
        .says("gave \"4\" for \"four\", not \"5\"\n  ┌─ ./cases.toml:5")
        .says("which does not match\n  ┌─ ./cases.toml:6")
        .says("should have failed\n  ┌─ ./cases.toml:7")
        .says("failed on \"poison ivy\": it panicked")
        .says("| cannot mask poison ivy");
    (folder.plugin(&["test", "plugin.wasm", "--mask", "fail"]).failed("plugin-test"))
        .says("ok   fail(text): 1 of 1 cases, 1000 generated rows, of which it rejected")
        .says("| cannot mask poison oak")
        .says("accepts what it should refuse");
}

#[test]
fn generated_inputs_find_false_declarations_and_values_that_pass_through() {
    let folder =
        Folder::with("faulty", "[[tests]]\nmask = 'fail'\ncases = [{ input = 'poisom' }]\ngenerate = 20000");
    let test = |mask| folder.plugin(&["test", "--mask", mask]);

    test("fail").failed("plugin-test").says("failed on \"poison\"").says("may_fail = true");
    test("count").failed("plugin-test").says("is declared deterministic, but gave");
    test("length").failed("plugin-test").says("is declared collision-free, but gave");
    test("seeded").succeeded().says("repeats its results after a restart");
    test("trim").succeeded().says("warning[plugin-unmasked]: `trim` gave its input back unchanged");
    test("measure").succeeded().says("ok   measure(text, text)").never_says("error");
}

#[test]
fn a_plugin_that_leaks_is_restarted_before_it_reaches_its_limit() {
    let test = ["test", "--mask", "leak", "--memory-mb", "16"];
    Folder::with("faulty", "").plugin(&test).succeeded().says("1000 generated rows");
}

#[test]
fn a_mistake_in_the_cases_is_refused_with_its_line() {
    let folder = Folder::with("faulty", "");
    for (test, code, reason) in [
        ("mask = 'fial'", "unknown-mask", "did you mean `fail`?"),
        ("mask = 'fail'\ncase = []", "config-syntax", "unknown field `case`"),
        ("mask = 'fail'\ntypes = ['txet']", "bad-value", "did you mean `text`?"),
        ("mask = 'fail'\ncases = [{ input = 12.50 }]", "bad-value", "put it in quotes"),
        (
            "mask = 'fail'\ntypes = ['date']\ncases = [{ input = 'soon' }]",
            "bad-value",
            "not a value of type date",
        ),
        (
            "mask = 'fail'\ncases = [{ input = 'a', matches = 'a)(' }]",
            "bad-value",
            "not a regular expression",
        ),
        (
            "mask = 'fail'\ncases = [{ input = 'a' }, { input = [] }]",
            "bad-value",
            "has 0 inputs, and its test has 1",
        ),
        ("mask = 'measure'\ncases = [{ input = 'a', output = 'b' }]", "bad-value", "has 1 outputs"),
    ] {
        folder.write("cases.toml", format!("\u{feff}[[tests]]\r\n{test}"));
        folder.plugin(&["test"]).refused(code).says(reason).says("┌─ ./cases.toml:");
    }
}

#[test]
fn inspect_gives_the_declarations_and_the_checksum_to_pin() {
    let folder = Folder::with("pseudonym", "");
    let checksum = hex(&Sha256::digest(plugins::build("pseudonym")));
    (folder.plugin(&["inspect"]).succeeded().says(&format!("sha256 = \"{checksum}\"")))
        .says("version 1, deterministic, collision-free")
        .says("text of up to 32 characters");

    let described = folder.plugin(&["inspect", "--json"]).succeeded().json();
    assert_eq!(described["masks"][0]["summary"], "The first letter of each word");
    assert_eq!(described["masks"][1]["declarations"]["outputs"][0]["longest"], 32);
}

#[test]
fn bench_times_a_mask_beside_the_built_in_one() {
    let arguments =
        ["bench", "--mask", "date_shift", "--built-in", "--duration-ms", "1", "--rows", "16", "--json"];
    let figures = Folder::with("walmask-std", "").plugin(&arguments).succeeded().json();
    assert_eq!(figures[0]["used_as"], "date_shift(date)");
    for figure in ["ns_per_value", "built_in_ns_per_value"] {
        assert!(figures[0][figure].as_f64() > Some(0.0), "{figures}");
    }
}

#[test]
fn new_overwrites_nothing_and_the_other_commands_say_what_comes_first() {
    let folder = Folder::empty();
    folder.plugin(&["build"]).refused("usage").says("walmask plugin new");
    folder.plugin(&["new", "2 Tax ids"]).succeeded();
    assert!(folder.read("2 Tax ids/Cargo.toml").contains("name = \"tax_ids-plugin\""));
    folder.write("2 Tax ids/src/lib.rs", "mine");
    folder.plugin(&["new", "2 Tax ids"]).refused("usage").says("already has");
    folder.plugin(&["new", "2 Tax ids", "--lang", "Python"]).refused("usage");
    assert_eq!(folder.read("2 Tax ids/src/lib.rs"), "mine");
    folder.plugin(&["test", "2 Tax ids"]).refused("usage").says("run `walmask plugin build 2 Tax ids`");

    folder.write("2 Tax ids/plugin.wasm", plugins::build("pseudonym"));
    folder.write("2 Tax ids/cases.toml", "");
    let inspect = || folder.plugin(&["inspect", "2 Tax ids"]).succeeded();
    inspect().never_says("warning");
    let component = fs::File::open(folder.0.path().join("2 Tax ids/plugin.wasm")).unwrap();
    component.set_modified(std::time::UNIX_EPOCH).unwrap();
    inspect().says("is newer than plugin.wasm");
}

#[test]
fn build_names_a_missing_toolchain_and_how_to_get_it() {
    let folder = Folder::empty();
    folder.plugin(&["new", "rust"]).succeeded();
    folder.plugin(&["new", "python", "--lang", "python"]).succeeded();
    let build = |language: &str, variables: &[(&str, &str)]| {
        let mut command = walmask(&["plugin", "build", language]);
        command.current_dir(folder.0.path()).env("PATH", "/nowhere").env("XDG_CACHE_HOME", "/nowhere");
        Running::start(command.envs(variables.iter().copied())).wait().refused("plugin-toolchain")
    };

    build("rust", &[]).says("needs `cargo`").says("rustup.rs");
    build("rust", &[("CARGO", env!("CARGO"))]).says("lacks").says("rustup target add wasm32-unknown-unknown");
    build("python", &[]).says("was not found").says("pip install componentize-py==0.25.1");
    build("python", &[("WALMASK_COMPONENTIZE_PY", env!("CARGO_BIN_EXE_walmask"))]).says("` is walmask 0.");

    folder.plugin(&["new", "go", "--lang", "go"]).succeeded();
    folder.plugin(&["new", "js", "--lang", "js"]).succeeded().says("npm install");
    build("go", &[]).says("needs `go`").says("go.dev");
    build("js", &[]).says("needs Node.js 20");
    build("js", &[("PATH", &std::env::var("PATH").unwrap())]).says("run `npm install");
}
