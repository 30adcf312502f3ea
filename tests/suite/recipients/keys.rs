//! A sink's own key.

use std::collections::BTreeSet;

use serde_json::json;

use super::{PARTNER_KEY, each, events, files, partner};
use crate::harness::{Event, KEY, Lab, Running, hash, hash_with};

#[test]
fn sinks_with_one_key_share_the_masking_and_those_with_two_share_no_value() {
    let lab = Lab::start(
        "create table users (id int primary key, email text, card text, token text);
         insert into users select n, n || '@mail.test', (4000000000000000 + n)::text, md5(n::text) from generate_series(1, 50) n",
    );
    lab.rules(&format!(
        "[[rules]]\ntables = ['public.users']\nkeep = ['id']
         mask = [{{ columns = ['email'], with = 'email', guarantee = 'consistent' }}, {{ columns = ['card'], with = 'fpe' }},
                 {{ columns = ['token'], with = 'hash' }}]\n{}{}",
        files("twin", ""),
        partner(&lab),
    ));
    let running = lab.stream();
    lab.sql("insert into users select id + 50, email, card, token from users");
    for sink in ["out", "twin", "partner"] {
        running.wait_until(sink, || events(&lab, sink, "users").len() == 100);
    }
    let masked = running.metrics().sum("walmask_mask_values_total", &[("mask", "hash")]);
    assert_eq!(masked, Some(200.0), "three sinks with two keys mask each value twice");
    running.stop();

    let values = |sink| -> BTreeSet<_> {
        let of_row = |row: Event| ["email", "card", "token"].map(|column| row.after(column).to_string());
        events(&lab, sink, "users").into_iter().flat_map(of_row).collect()
    };
    let [lake, twin, partner] = ["out", "twin", "partner"].map(values);
    assert_eq!((lake.len(), partner.len()), (150, 150));
    assert_eq!(lake, twin);
    assert!(lake.is_disjoint(&partner));
}

#[test]
fn try_and_trace_use_the_key_of_the_sink() {
    let lab = Lab::start(
        "create table notes (id int primary key, body text); insert into notes values (1, 'Ring twice')",
    );
    let watermark =
        |recipient| format!("watermark = {{ recipient = '{recipient}', columns = ['public.notes.body'] }}\n");
    let sinks =
        format!("[[rules]]\ntables = ['public.*']\nkeep = ['*']\n{}", files("other", &watermark("initech")));
    lab.rules(&format!("{sinks}{}{}", partner(&lab), watermark("acme")));
    lab.catch_up();
    let traced = |sink, more: &[&str]| {
        lab.write("leak.jsonl", &events(&lab, sink, "notes")[0].line);
        let arguments = [&["trace", "leak.jsonl", "--table", "notes", "--json"], more].concat();
        each(&lab.walmask(&arguments).json()["matches"], "recipient")
    };
    assert_eq!([traced("partner", &[]), traced("other", &[])], [json!(["acme"]), json!(["initech"])]);
    lab.rules(&format!("{sinks}{}", partner(&lab)));
    assert_eq!(
        [traced("partner", &[]), traced("partner", &["--recipient", "acme"])],
        [json!([]), json!(["acme"])]
    );

    let tried =
        |more: &[&str]| Running::with_input(&mut lab.command(&[&["try", "hash"], more].concat()), "a").wait();
    assert_eq!(tried(&[]).succeeded().stdout.trim(), hash("a"));
    tried(&["--sink", "partnr"]).refused("usage").says("did you mean `partner`?");
    lab.unset("masking.key");
    lab.set("sinks.0.key", KEY);
    lab.rules(&partner(&lab));
    tried(&[]).refused("usage").says("--sink: lake, partner");
    assert_eq!(tried(&["--sink", "Partner"]).succeeded().stdout.trim(), hash_with(PARTNER_KEY, "hash", "a"));
    lab.rules("");
    assert_eq!(tried(&[]).succeeded().stdout.trim(), hash("a"));
}
