//! What the console says of masks, and the playground with plugins that misbehave.

use serde_json::{Value, json};

use super::browser::play_in_chromium;
use super::{RULES, TOKEN, parsed, play, shop, state};

#[test]
fn each_mask_has_its_options_and_types() {
    let lab = shop();
    lab.plugin("own", "scrubber");
    lab.plugin("faulty", "faulty");
    let running = lab.stream();
    let masks = parsed(running.get("/api/masks"));
    running.stop();

    let (signatures, text) = (&masks["signatures"], json!(["text", "varchar", "char", "citext"]));
    for (mask, part, expected) in [
        ("date_shift", "/takes/0/types", json!(["date", "timestamp", "timestamptz"])),
        ("date_shift", "/gives/0/makes_text", json!(false)),
        ("partial", "/options", json!(["keep_first", "keep_last", "fill"])),
        ("hash", "/takes/0/is_any", json!(true)),
        ("hash", "/gives", json!([{ "keeps": [], "makes_text": true, "nullable": false }])),
        ("constant", "/takes/0/is_any", json!(true)),
        ("null", "/options", json!([])),
        ("null", "/gives/0/nullable", json!(true)),
        ("regex", "/takes/0/types/0", json!("text")),
        ("regex", "/required_options/0", json!("pattern")),
        ("own.note", "/options", json!(["words", "digits", "marker"])),
        ("faulty.spin", "/takes/0/types", text),
        ("faulty.spin", "/options", json!(["cured"])),
        ("faulty.measure", "/outputs", json!(2)),
    ] {
        assert_eq!(signatures[mask].pointer(part), Some(&expected), "{mask}: {}", signatures[mask]);
    }
    for (mask, signature) in signatures.as_object().unwrap().iter().filter(|(it, _)| !it.contains('.')) {
        assert!(signature["refusal"].is_null(), "{mask}: {signature}");
        for option in signature["options"].as_array().expect(mask) {
            assert!(masks["standard_options"][option.as_str().unwrap()].is_object(), "{mask}: {option}");
        }
    }
}

#[test]
fn a_plugin_that_traps_or_hangs_fails_only_its_own_row() {
    let lab = shop();
    lab.plugin("faulty", "faulty");
    lab.set("plugins.faulty.timeout_ms", 500);
    lab.set("plugins.faulty.memory_mb", 32);
    let running = lab.stream();
    let rows: Value = ["poison", "fine"].map(|email| json!({ "email": email })).into();

    for (mask, reason) in [
        ("faulty.panic", "it panicked"),
        ("faulty.spin", "its timeout_ms of 500"),
        ("faulty.allocate", "its memory_mb of 32"),
        ("faulty.fail", "it returned an error"),
    ] {
        let files = json!({ "config.toml": RULES.replace("hash", mask) });
        let outcome = play(&running, json!({ "files": files, "table": "public.users", "rows": rows }));
        let result = |row: usize| &outcome["sample"]["rows"][row]["result"];
        assert!(result(0)["failed"].as_str().unwrap().contains(reason), "{outcome}");
        assert_eq!(result(1)["delivered"]["email"], "4", "{mask}");
    }
    lab.sql("insert into users values (2, 'poison', 'c')");
    lab.wait_for_events(&running, 2);
    assert_eq!(state(&running)["errors"], json!({}));
    running.stop();
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_user_opens_masks_in_the_playground_and_goes_on_after_they_trap_and_hang() {
    let lab = shop();
    lab.sql("create table visits (id int primary key, day date)");
    lab.rules(&format!("{RULES}\n[[rules]]\ntables = ['public.v*']\nkeep = ['*']"));
    lab.plugin("own", "scrubber");
    lab.plugin("faulty", "faulty");
    lab.set("plugins.faulty.timeout_ms", 500);
    lab.set("http.token", TOKEN);
    let running = lab.stream();

    play_in_chromium("try-masks", &lab, &running);
    running.stop();
}
