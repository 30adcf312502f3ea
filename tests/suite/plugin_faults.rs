//! Each way in which a plugin can misbehave, with `on_error` set either way.

use serde_json::json;

use crate::harness::Lab;

/// A mask, and what walmask says of it once it meets `poison`.
const FAULTS: &[(&str, &str)] = &[
    ("hurried.spin", "it ran longer than its timeout_ms of 300"),
    ("unsound.hoard", "it needs more than its memory_mb of 256"),
    ("unsound.recurse", "it overflowed its stack"),
    ("faulty.panic", "it panicked"),
    ("faulty.fail", "it returned an error, whose text is withheld"),
    ("faulty.overrun", "it returned a value longer than it had declared"),
    ("unsound.no_columns", "it returned the wrong number of columns"),
    ("unsound.extra_column", "it returned the wrong number of columns"),
    ("unsound.extra_row", "it returned the wrong number of values"),
    ("unsound.missing_flag", "it returned offsets that do not fit the data"),
    ("unsound.offset_beyond", "it returned offsets that do not fit the data"),
    ("unsound.stowaway", "it returned offsets that do not fit the data"),
    ("unsound.null_with_data", "it returned offsets that give a NULL some data"),
    ("unsound.invalid_utf8", "it returned text that is not UTF-8"),
    ("unsound.nul", "it returned a NUL character"),
    ("unsound.huge", "it returned a huge value"),
    ("unsound.gamble", "it asked for randomness, but is declared deterministic"),
];

fn lab_with_tables(names: impl IntoIterator<Item = String>) -> Lab {
    let create = |name| format!("create table {name} (id int primary key, body text);");
    let lab = Lab::start(&names.into_iter().map(create).collect::<String>());
    lab.plugin("unsound", "unsound");
    lab.plugin("faulty", "faulty");
    lab.plugin("hurried", "faulty");
    lab.set("plugins.hurried.timeout_ms", 300);
    lab.env("RUST_LOG", "trace");
    lab
}

fn mask_only(lab: &Lab, table: &str, mask: &str) {
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['id']");
    lab.mask(&format!("{table}.body"), mask);
}

#[track_caller]
fn assert_diagnosed(log: &str, table: &str, (mask, reason): (&str, &str)) {
    let subject = format!("`{mask}` failed on public.{table}.body");
    assert!(log.lines().any(|line| line.contains(&subject) && line.contains(reason)), "{mask}: {log}");
}

#[test]
fn each_fault_stops_the_run_shows_no_value_and_loses_nothing() {
    let lab = lab_with_tables(["notes".to_owned()]);
    mask_only(&lab, "notes", "unsound.print");
    lab.catch_up();
    lab.sql("insert into notes values (1, 'canary'), (2, 'poison-canary'), (3, 'canary')");
    let run_with = |mask| {
        mask_only(&lab, "notes", mask);
        lab.walmask(&["run", "--until-caught-up", "--accept-change"])
    };

    for &(mask, reason) in FAULTS {
        assert_diagnosed(&run_with(mask).failed("mask-failed").stderr, "notes", (mask, reason));
        assert!(lab.events().is_empty(), "{mask}");
    }

    run_with("unsound.print").succeeded();
    lab.assert_replays("notes", "id", |row| row["body"] = json!("ok"));
    lab.assert_nowhere("canary");
}

#[test]
fn under_suspend_table_each_fault_holds_up_only_its_own_table() {
    let tables: Vec<_> = (0..FAULTS.len()).map(|number| format!("t{number}")).collect();
    let lab = lab_with_tables(tables.iter().cloned().chain(["sound".to_owned()]));
    lab.set("masking.on_error", "suspend-table");
    mask_only(&lab, "sound", "unsound.print");
    tables.iter().zip(FAULTS).for_each(|(table, (mask, _))| lab.mask(&format!("{table}.body"), mask));
    lab.catch_up();
    for (id, table) in tables.iter().enumerate() {
        lab.sql(&format!("insert into {table} values (1, 'poison-canary'); insert into sound values ({id}, 'poison-canary')"));
    }

    let outcome = lab.try_catch_up().failed("table-suspended");
    tables.iter().zip(FAULTS).for_each(|(table, &fault)| assert_diagnosed(&outcome.stderr, table, fault));
    assert_eq!((lab.events_of("sound").len(), lab.events().len()), (FAULTS.len(), FAULTS.len()));

    mask_only(&lab, "*", "unsound.print");
    let names: Vec<_> = tables.iter().map(|table| format!("public.{table}")).collect();
    lab.walmask(&["resync"].into_iter().chain(names.iter().map(String::as_str)).collect::<Vec<_>>())
        .succeeded();
    lab.catch_up();
    tables.iter().for_each(|table| lab.assert_replays(table, "id", |row| row["body"] = json!("ok")));
    lab.assert_nowhere("canary");
}

#[test]
fn a_component_that_wants_more_than_the_sandbox_gives_is_refused_before_any_row() {
    let importing = |name: &str| format!(r#"(import "{name}" (instance (export "open" (func))))"#);
    let exporting =
        |version: &str| format!(r#"(instance $i) (export "walmask:plugin/masks@{version}" (instance $i))"#);
    let lab = Lab::start(
        "create table notes (id int primary key, body text); insert into notes values (1, 'canary')",
    );
    lab.set("plugins.acme.path", "acme.wasm");
    mask_only(&lab, "notes", "acme.scrub");

    for (items, reason) in [
        (importing("wasi:keyvalue/store@0.2.0") + &exporting("1.0.0"), "imports `wasi:keyvalue/store@0.2.0`"),
        (importing("wasi:sockets/types@0.3.0") + &exporting("1.1.0"), "only walmask:plugin and WASI 0.2"),
        (importing("acme:vault/secrets"), "imports `acme:vault/secrets`"),
        (exporting("2.0.0"), "targets walmask:plugin@2.0.0, and this walmask has 1.0 to 1."),
        (exporting("0.9.0"), "targets walmask:plugin@0.9.0"),
        (importing("walmask:plugin/new@1.99.0") + &exporting("1.99.0"), "upgrade walmask"),
        (exporting("1.0.0"), "does not fit walmask:plugin@1"),
        (String::new(), "exports no masks"),
    ] {
        lab.write("acme.wasm", wat::parse_str(format!("(component {items})")).unwrap());
        lab.assert_refused("plugin-invalid")
            .says(reason)
            .says("plugin `acme`")
            .says("`acme.scrub` on body of public.notes");
    }
    lab.assert_nowhere("canary");
}
