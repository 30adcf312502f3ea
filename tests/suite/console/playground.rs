//! Trying rules beside a running pipeline.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{RULES, codes, play, shop};
use crate::harness::{Lab, Running, hash};

/// Tries rules on typed rows of `users`.
fn try_rules(running: &Running, rules: &str, rows: Value) -> Value {
    play(running, json!({ "files": { "config.toml": rules }, "table": "public.users", "rows": rows }))
}

fn result(outcome: &Value, row: usize) -> &Value {
    &outcome["sample"]["rows"][row]["result"]
}

#[test]
fn it_gives_preflight_s_verdict_and_each_row_s_result() {
    let lab = shop();
    let running = lab.stream();
    let rows = json!([{ "id": "7", "email": "a", "plan": "pro" }, { "id": "0" }, { "id": "seven" }]);

    let same = try_rules(&running, &format!("\u{feff}{}", RULES.replace('\n', "\r\n")), rows.clone());
    assert_eq!((&same["verdict"], &same["diff"]), (&json!("passes"), &json!("")));

    let changed = try_rules(&running, &(RULES.replace("hash", "redact") + "where = 'id > 0'"), rows.clone());
    assert_eq!((&changed["verdict"], codes(&changed)), (&json!("needs-resync"), vec!["rules-changed"; 2]));
    assert!(changed["problems"][0]["remedy"].as_str().unwrap().contains("SIGHUP, then run `walmask resync"));
    assert_eq!(
        result(&changed, 0)["delivered"],
        json!({ "id": "7", "email": "***MASKED***", "plan": "pro" })
    );
    assert_eq!(result(&changed, 1), "dropped");
    assert!(result(&changed, 2)["failed"].as_str().unwrap().contains("id takes integer"));

    for (old, new, code) in [
        ("hash", "hashh", "unknown-mask"),
        ("\"email\"", "\"id\", \"email\"], options = { length = 4 }, args = [\"id\"", "unique-collision"),
        (", \"plan\"", "", "unlisted-column"),
        ("keep =", "keep", "config-syntax"),
    ] {
        let refused = try_rules(&running, &RULES.replace(old, new), rows.clone());
        assert!(refused["verdict"] == "refused" && codes(&refused).contains(&code), "{refused}");
    }
    running.stop();
}

#[test]
fn rules_that_are_unchanged_pass_beside_a_watermark() {
    let lab = shop();
    let watermark = "recipient = 'acme'\ncolumns = ['public.users.plan']";
    lab.set("sinks.0.watermark", watermark.parse::<toml::Table>().unwrap());
    let running = lab.stream();

    let same = try_rules(&running, RULES, json!([]));
    assert_eq!((&same["verdict"], codes(&same)), (&json!("passes"), vec![]));
    let omitted = try_rules(&running, &RULES.replace(", \"plan\"]", "]\nomit = ['plan']"), json!([]));
    assert!(omitted["verdict"] == "refused" && codes(&omitted).contains(&"watermark-refused"), "{omitted}");
    running.stop();
}

#[test]
fn made_up_rows_fit_their_columns() {
    let lab = Lab::start(
        "create type mood as enum ('calm');
         create table users (id smallint primary key, email varchar(40), code char(2), rate numeric(2, 2),
             born date, seen timestamptz, tags text[], mood mood, token uuid, profile jsonb, ip inet)",
    );
    let running = lab.stream();
    let outcome = play(&running, json!({ "table": "public.users" }));
    for row in outcome["sample"]["rows"].as_array().unwrap() {
        assert_eq!(row["result"]["delivered"], row["input"]);
        lab.sql(&format!(
            "insert into users select * from json_populate_record(null::users, $${}$$)",
            row["input"]
        ));
    }
    assert_eq!(lab.value("select count(*) from users where users is not null and email like '%@%'"), "3");
    running.stop();
}

#[test]
fn its_results_are_under_a_throwaway_key_and_leave_the_pipeline_as_it_was() {
    let lab = shop();
    lab.plugin("faulty", "faulty");
    let rules = format!("{RULES}\n[[rules]]\ntables = ['public.users']\nmask = [{{ columns = ['plan'], with = 'faulty.count' }}]")
        .replace("\"hash\"", "\"hash\", guarantee = \"consistent\"");
    lab.rules(&rules);
    let known = json!([{ "id": "1", "email": "raw@source.test", "plan": "a" }]);
    let pseudonym =
        |running: &Running| result(&try_rules(running, &rules, known.clone()), 0)["delivered"].clone();
    let stored = || ["tables.json", "mappings.json"].map(|it| fs::read(lab.path("state").join(it)).unwrap());

    let running = lab.stream();
    lab.wait_for_events(&running, 1);
    let (before, first) = (stored(), pseudonym(&running));
    assert_eq!(first["email"].as_str().unwrap().len(), hash("raw@source.test").len());
    assert_ne!(first["email"], hash("raw@source.test"));
    // The plugin counts its calls, so this shows that no instance is shared with the pipeline or another job.
    assert_eq!((&first["plan"], &pseudonym(&running)), (&json!("0"), &first));
    try_rules(&running, "[[rules]]\ntables = ['*']\nkeep = ['*']", known.clone());
    assert_eq!(stored(), before);

    lab.sql("insert into users values (2, 'later', 'b')");
    lab.wait_for_events(&running, 2);
    running.stop();
    let delivered = lab.events().pop().unwrap();
    assert_eq!((delivered.after("email"), delivered.after("plan")), (&json!(hash("later")), &json!("1")));

    let running = lab.stream();
    assert_ne!(pseudonym(&running)["email"], first["email"]);
    running.stop();
}

#[test]
fn it_has_no_option_file_of_the_running_rules_and_says_so() {
    let lab = shop();
    let rules = RULES.replace("\"hash\"", "'choice', options = { values = '${file:towns.csv}' }");
    lab.rules(&rules);
    lab.write("towns.csv", "town\ncanary\n");
    let running = lab.stream();
    let outcome = try_rules(&running, &rules, json!([{ "email": "a" }])).to_string();
    assert!(outcome.contains("the playground reads no file") && !outcome.contains("canary"), "{outcome}");

    let masks: Value = serde_json::from_str(&running.get("/api/masks").body).unwrap();
    let choice = &masks["signatures"]["choice"];
    assert_eq!([&choice["options"][0], &choice["takes"][0]["types"][0]], ["values", "text"], "{choice}");
    running.stop();
}

#[test]
fn its_rules_reach_no_variable_file_or_plugin() {
    let lab = shop();
    lab.write("more.toml", "[masks.included]\nwith = 'redact'");
    let running = lab.stream();
    for reference in ["${WALMASK_KEY}", "${file:more.toml}", "$${A}${SOURCE_URL}"] {
        let rules = RULES.replace("\"hash\"", &format!("'constant', options = {{ value = '{reference}' }}"));
        let outcome = try_rules(&running, &rules, json!([{ "email": "a" }]));
        assert_eq!(result(&outcome, 0)["delivered"]["email"], reference.replace("$$", "$"));
        assert!(codes(&outcome).contains(&"missing-variable"));
    }
    let commands =
        ["[masking]\nkey_command = ['touch', 'ran']", "[source]\npassword_command = ['touch', 'ran']"];
    let others = ["include = ['more.toml']", "[Plugins.new]\npath = 'more.toml'", "[masking]\nkey = 'k'"];
    for setting in others.iter().chain(&commands) {
        let outcome = try_rules(&running, &format!("{setting}\n{RULES}"), json!([]));
        assert_eq!((codes(&outcome), &outcome["outline"]["named_masks"]), (vec!["unknown-key"], &json!([])));
    }
    assert!(!lab.path("ran").exists());
    running.stop();
}

#[test]
fn the_diff_applies_to_the_config_and_its_included_files() {
    let lab = shop();
    let included = "\u{feff}# Shared\r\n[masks.short]\r\nwith = 'hash'  # for now\r\n";
    lab.write("my rules/masks.toml", included);
    lab.set("include", vec!["my rules/*.toml"]);
    let config = fs::read_to_string(lab.path("config.toml")).unwrap();
    let running =
        lab.launch(&mut lab.command(&["run", "--config", lab.path("config.toml").to_str().unwrap()]));
    running.wait_for_log("streaming from");

    let [main, masks] = ["config.toml", "my rules/masks.toml"].map(|it| lab.path(it).display().to_string());
    let edit =
        json!({ "file": main, "path": ["rules", 0, "mask", 0, "with"], "action": { "set": "\"short\"" } });
    let outcome =
        play(&running, json!({ "files": { masks: included.replace("hash", "email") }, "edit": edit }));
    running.stop();
    lab.write("rules.diff", outcome["diff"].as_str().unwrap());

    for tool in ["patch -p1 < rules.diff", "git apply rules.diff"] {
        let status = Command::new("sh").args(["-c", tool]).current_dir(lab.path("")).output().unwrap();
        assert!(status.status.success(), "{tool}: {status:?}");
        let read = |file| fs::read_to_string(lab.path(file)).unwrap();
        assert_eq!(read("config.toml"), config.replace("\"hash\"", "\"short\""));
        assert_eq!(read("my rules/masks.toml"), included.replace("hash", "email"));
        lab.walmask(&["check", "--accept-change"]).succeeded().says("mask short");
        lab.write("config.toml", &config);
        lab.write("my rules/masks.toml", included);
    }
}
