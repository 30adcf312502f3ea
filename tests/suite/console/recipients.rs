//! Sinks with other rules and keys.

use serde_json::json;

use super::browser::play_in_chromium;
use super::{RULES, TOKEN, codes, parsed, play, post, shop};
use crate::harness::Lab;

const PARTNER_KEY: &str = "the-key-of-the-partner-0123456789abcdef";

/// `lake` and `twin` get all rows, and `partner` those of the plan `pro`, with their notes.
fn with_partner() -> Lab {
    let lab = shop();
    lab.sql("create table notes (id int primary key, user_id int); create table plans (id int primary key)");
    lab.rules(&format!(
        "{RULES}
[[sinks]]\nname = 'twin'\ntype = 'file'\npath = 'twin'
[[sinks]]\nname = 'partner'\ntype = 'file'\npath = 'partner'\nkey = '{PARTNER_KEY}'
# key = '{PARTNER_KEY}'
[[references]]\nfrom = 'public.notes(user_id)'\nto = 'public.users(id)'

[[rules]]\ntables = ['public.notes', 'public.plans']\nkeep = ['*']

[[rules]]\ntables = ['public.users']\nsinks = ['partner']\nwhere = \"plan == 'pro'\"\ncascade = true\nomit = ['email']"
    ));
    lab
}

#[test]
fn the_playground_judges_an_edit_for_every_sink_and_no_page_has_a_sink_s_key() {
    let lab = with_partner();
    let checked = lab.walmask(&["check", "--json"]).succeeded().json();
    let running = lab.stream();
    let review = parsed(running.get("/api/review"));
    assert_eq!(review["audiences"], checked["sinks"]);

    let rules = review["files"][0]["text"].as_str().unwrap();
    let tried = |old: &str, new: &str, sink: &str| {
        let (files, rows) =
            (json!({"config.toml": rules.replace(old, new)}), json!([{"id": "1", "plan": "free"}]));
        let outcome =
            play(&running, json!({"files": files, "table": "public.users", "sink": sink, "rows": rows}));
        assert!(!outcome.to_string().contains(PARTNER_KEY));
        outcome
    };
    let [for_lake, for_partner] = ["lake", "partner"].map(|sink| tried("", "", sink));
    assert_eq!((&for_lake["verdict"], &for_lake["diff"]), (&json!("passes"), &json!("")), "{for_lake}");
    assert_eq!(for_lake["sample"]["rows"][0]["result"]["delivered"]["plan"], "free");
    assert_eq!(for_partner["sample"]["rows"][0]["result"], "dropped");

    let parted = tried("['partner']", "['partner', 'twin']", "lake");
    assert_eq!(parted["audiences"], json!([["lake"], ["twin"], ["partner"]]));
    assert_eq!(
        (&parted["verdict"], &parted["problems"][0]["sinks"]),
        (&json!("needs-resync"), &json!(["twin"]))
    );
    assert_eq!(codes(&tried("['partner']", "['partnr']", "lake")), ["unknown-sink"]);
    let misspelt = tried("(user_id)", "(user)", "lake");
    assert!(codes(&misspelt).contains(&"unknown-column"), "{misspelt}");
    assert!(misspelt["diff"].as_str().unwrap().contains("+from = 'public.notes(user)'"));
    assert_eq!(post(&running, &json!({"sink": "nobody"})).status, 400);
    running.stop();
    lab.assert_nowhere(PARTNER_KEY);
}

#[test]
fn a_user_chooses_a_sink_and_gives_it_a_rule() {
    let lab = with_partner();
    lab.set("http.token", TOKEN);
    let running = lab.stream();

    play_in_chromium("choose-sinks", &lab, &running);
    running.stop();
}
