//! A plugin that misbehaves stops the run, shows nothing and loses nothing.

use std::fs;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::{Lab, Outcome, hex, plugins};

const NOTES: &str = "create table notes (id int primary key, body text)";
const POISON_IN_ROW_500: &str = "
    insert into notes select n, case n when 500 then 'poison-canary' else 'canary-' || n end
    from generate_series(1, 1000) n";

fn masked_by(mask: &str) -> Lab {
    let lab = Lab::start(NOTES);
    lab.plugin("faulty", "faulty");
    use_mask(&lab, &format!("with = 'faulty.{mask}'"));
    lab
}

fn use_mask(lab: &Lab, entry: &str) {
    lab.rules("[[rules]]\ntables = ['public.notes']\nkeep = ['id']");
    lab.mask_with("notes.body", entry);
}

#[track_caller]
fn assert_fails_closed(lab: &Lab, mask: &str) -> Outcome {
    let outcome = lab.try_catch_up().failed("mask-failed").says("public.notes").says("body").says(mask);
    assert!(lab.events().iter().all(|event| event.op() == "t" || event.after("id").as_i64() < Some(500)));
    lab.assert_nowhere("canary");
    outcome
}

#[track_caller]
fn assert_complete(lab: &Lab) {
    lab.assert_replays("notes", "id", |row| {
        row["body"] = json!(row["body"].as_str().unwrap().len().to_string())
    });
}

#[test]
fn a_mask_that_fails_panics_or_breaks_its_word_exits_1_and_loses_nothing() {
    for (mask, in_snapshot) in [("fail", true), ("fail", false), ("panic", false), ("overrun", false)] {
        let lab = masked_by(mask);
        if !in_snapshot {
            lab.catch_up();
        }
        lab.sql(POISON_IN_ROW_500);
        lab.env("RUST_LOG", "trace");

        assert_fails_closed(&lab, mask);
        assert_fails_closed(&lab, mask);

        use_mask(&lab, &format!("with = 'faulty.{mask}', options = {{ cured = true }}"));
        lab.walmask(&["run", "--until-caught-up", "--accept-change"]).succeeded();
        assert_complete(&lab);
    }
}

#[test]
fn a_mask_that_never_returns_is_stopped_by_its_time_limit() {
    let lab = masked_by("spin");
    lab.catch_up();
    lab.sql(POISON_IN_ROW_500);
    lab.set("plugins.faulty.timeout_ms", 500);

    assert_fails_closed(&lab, "spin").says("timeout_ms");
}

#[test]
fn a_mask_gets_only_the_memory_that_the_config_gives_it() {
    let lab = masked_by("allocate");
    lab.catch_up();
    lab.sql(POISON_IN_ROW_500);

    lab.set("plugins.faulty.memory_mb", 32);
    assert_fails_closed(&lab, "allocate").says("memory_mb");

    lab.set("plugins.faulty.memory_mb", 64);
    lab.catch_up();
    assert_complete(&lab);
}

#[test]
fn a_plugin_s_refusal_comes_before_any_row() {
    let lab = masked_by("fail");
    lab.mask("notes.id", "faulty.fail");
    lab.assert_refused("mask-refused").says("it takes text");
}

#[test]
fn a_pinned_plugin_must_have_its_checksum() {
    let lab = masked_by("fail");
    lab.set("plugins.faulty.sha256", "0".repeat(64));
    lab.assert_refused("plugin-invalid").says("sha256");

    lab.set("plugins.faulty.sha256", hex(&Sha256::digest(plugins::build("faulty"))));
    lab.catch_up();
}

#[test]
fn compiled_code_is_cached_and_a_damaged_or_unwritable_cache_is_harmless() {
    let lab = masked_by("fail");
    let deliver_a_row = |id: u32| {
        lab.sql(&format!("insert into notes values ({id}, 'four')"));
        let [row] = lab.deliver();
        assert_eq!(row.after("body"), "4");
    };
    let size_and_age = |file: &_| fs::metadata(file).map(|it| (it.len(), it.modified().unwrap())).unwrap();
    lab.env("XDG_CACHE_HOME", lab.path("cache").to_str().unwrap());
    deliver_a_row(1);
    let compiled = lab.all_files("cache").into_iter().max_by_key(size_and_age).expect("nothing was cached");
    let first = size_and_age(&compiled);

    deliver_a_row(2);
    assert_eq!(size_and_age(&compiled), first, "it was compiled again");

    fs::write(&compiled, "damaged").unwrap();
    deliver_a_row(3);

    lab.env("XDG_CACHE_HOME", lab.path("config.toml").to_str().unwrap());
    deliver_a_row(4);
}
