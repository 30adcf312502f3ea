//! Holds the four SDKs to tests/sdks/cases.toml, and those for JavaScript and Go to the sandbox's rules.

use std::collections::HashSet;
use std::fs;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::harness::Lab;
use crate::plugin_guide::{shell, wasm_rustc};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const NOTES: &str = "create table notes (id serial primary key, body text)";

/// Adds the language's folder to a new plugin with `prepare`, and gives the component once it has passed the cases.
fn conforming(language: &str, prepare: &str) -> Vec<u8> {
    let lab = Lab::start(NOTES);
    lab.env("RUSTC", &wasm_rustc());
    lab.env("REPOSITORY", ROOT);
    let commands = format!(
        "walmask plugin new acme --lang {language}
         cd acme
         cp \"$REPOSITORY\"/tests/sdks/{language}/* \"$REPOSITORY\"/tests/sdks/*.* .
         {prepare}
         walmask plugin build
         for mask in digest permute random echo cap halve join lookup; do walmask plugin test --mask $mask; done"
    );
    let outcome = shell(&lab, &commands).succeeded().says("| looking up Köln");
    let tests = include_str!("../sdks/cases.toml").matches("[[tests]]").count();
    assert_eq!(outcome.stdout.lines().filter(|line| line.starts_with("ok ")).count(), tests);
    outcome.never_says("read the clock").never_says("repeats its results");

    let component = fs::read(lab.path("acme/plugin.wasm")).unwrap();
    assert_console_describes(&masked_by(&component, "acme.example"));
    component
}

fn lab_with(component: &[u8]) -> Lab {
    let lab = Lab::start(NOTES);
    lab.write("acme.wasm", component);
    lab.set("plugins.acme.path", "acme.wasm");
    lab.env("RUST_LOG", "trace");
    lab
}

fn masked_by(component: &[u8], mask: &str) -> Lab {
    let lab = lab_with(component);
    lab.mask("notes.body", mask);
    lab
}

fn assert_console_describes(lab: &Lab) {
    lab.set("http.listen", "127.0.0.1:0");
    let running = lab.stream();
    let masks: Value = serde_json::from_str(&running.get("/api/masks").body).unwrap();
    running.stop();
    let integers = json!(["smallint", "integer", "bigint"]);
    for (mask, part, expected) in [
        ("example", "/options", json!(["prefix"])),
        ("example", "/takes/0/is_any", json!(true)),
        ("example", "/gives", json!([{ "keeps": [], "makes_text": true, "nullable": false }])),
        ("echo", "/options", json!([])),
        ("cap", "/required_options", json!(["limit"])),
        ("cap", "/takes/1/types", integers.clone()),
        ("cap", "/gives/1", json!({ "keeps": integers, "makes_text": false, "nullable": true })),
        ("halve", "/takes/1/types", json!(["boolean"])),
        ("lookup", "/required_options", json!(["table"])),
    ] {
        let signature = &masks["signatures"][format!("acme.{mask}")];
        assert_eq!(signature.pointer(part), Some(&expected), "{mask}: {signature}");
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn rust_passes_the_common_cases() {
    crate::harness::plugins::build("faulty");
    let listed = "use common::*; mod common; walmask_sdk::masks! { \
                  digest; permute; random.not_deterministic(); echo; cap; halve; join; lookup;";
    let source = format!("sed 's/^walmask_sdk::masks! {{/{listed}/' src/lib.rs >lib.rs");
    conforming("rust", &format!("cp \"$REPOSITORY/Cargo.lock\" .; {source}; mv *.rs src"));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn python_passes_the_common_cases() {
    conforming("python", "echo 'import shared' >>plugin.py");
}

static JAVASCRIPT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let imports = r#"echo 'import "./common.ts"; import "./awkward.js";' >>plugin.js"#;
    conforming("js", &format!("npm install; {imports}; mv plugin.js plugin.ts"))
});
static GO: LazyLock<Vec<u8>> = LazyLock::new(|| conforming("go", ""));

fn attempt<const N: usize>(lab: &Lab, values: [&str; N]) -> [String; N] {
    lab.sql(&format!("insert into notes (body) values ('{}')", values.join("'), ('")));
    lab.deliver::<N>().map(|row| row.after("body").as_str().unwrap().to_owned())
}

/// What `plugin test` says of the mask `stable` on these inputs, on each of which it must fail.
fn misdeeds(lab: &Lab, inputs: &[&str]) -> crate::harness::Outcome {
    let cases: String = inputs.iter().map(|input| format!("{{ input = '{input}' }},")).collect();
    lab.write("cases.toml", format!("[[tests]]\nmask = 'stable'\ngenerate = 0\ncases = [{cases}]"));
    let outcome = lab.walmask(&["plugin", "test", "acme.wasm", "--cases", "cases.toml", "--mask", "stable"]);
    outcome.failed("plugin-test").says(&format!("0 of {} cases", inputs.len()))
}

/// `draws` are the inputs that use the language's randomness.
fn assert_follows_the_sandbox<const N: usize>(component: &[u8], draws: [&str; N]) {
    let lab = masked_by(component, "acme.fresh");
    let seen: HashSet<_> = (0..2).flat_map(|_| attempt(&lab, draws)).collect();
    assert_eq!(seen.len(), 2 * N);

    let lab = masked_by(component, "acme.stable");
    let [now, dice, _, again] = attempt(&lab, ["now", "dice", "churn", "dice"]);
    assert_eq!([&*now, &*again], ["2000-01-01T00:00:00.000Z", &dice]);
    assert_eq!(attempt(&lab, ["dice"]), [dice]);
    let stopped =
        |input| format!("failed on \"{input}\": it asked for randomness, but is declared deterministic");
    draws.iter().fold(misdeeds(&lab, &draws), |outcome, input| outcome.says(&stopped(input)));

    let lab = lab_with(component);
    lab.mask_with("notes.body", "with = 'acme.lookup', options = { table = { a = 'b' } }");
    lab.sql("insert into notes (body) values ('canary')");
    lab.try_catch_up().failed("mask-failed").says("`acme.lookup` failed on public.notes.body");
    lab.assert_nowhere("canary");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn typescript_passes_the_common_cases_and_no_draw_clock_or_error_escapes_the_sandbox_s_rules() {
    assert_follows_the_sandbox(&JAVASCRIPT, ["random", "kept", "bytes", "uuid", "swallow"]);
    let lab = masked_by(&JAVASCRIPT, "acme.stable");
    assert_eq!(attempt(&lab, ["built"]), ["946684800000 2000-01-01T00:00:00.000Z 0.7071067811865476"]);
    (misdeeds(&lab, &["half", "nothing", "throw"]).says("half of a surrogate pair"))
        .says("returned a value of type undefined")
        .says("| awkward.js:28\n     | RangeError: out of range");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn go_passes_the_common_cases_and_no_draw_clock_map_order_or_error_escapes_the_sandbox_s_rules() {
    assert_follows_the_sandbox(&GO, ["random", "kept", "bytes", "swallow"]);
    let lab = masked_by(&GO, "acme.stable");
    let [first, _, second] = attempt(&lab, ["order", "churn", "order"]);
    let [_, after_restart] = attempt(&lab, ["dice", "order"]);
    assert_eq!([&second, &after_restart], [&first; 2]);
    (misdeeds(&lab, &["throw"]).says("it panicked"))
        .says("| panic: out of range\n     | masks/awkward.go:47 in main.attempt\n");

    lab.write(
        "cases.toml",
        "[[tests]]\nmask = 'stable'\ngenerate = 0\ncases = [{ input = 'churn' }, { input = 'file' }]",
    );
    (lab.walmask(&["plugin", "test", "acme.wasm", "--cases", "cases.toml"]).failed("plugin-test"))
        .says("for \"plugin.go\"; it went on")
        .says("`misfit` was not tested, because a mask's value cannot be time.Time")
        .never_says("`stable` read the clock");

    lab.write("cases.toml", "[[tests]]\nmask = 'salted'\noptions = { salt = '' }");
    let outcome = lab.walmask(&["plugin", "test", "acme.wasm", "--cases", "cases.toml", "--mask", "salted"]);
    outcome.failed("plugin-test").says("the plugin used crypto/rand outside a mask");
}
