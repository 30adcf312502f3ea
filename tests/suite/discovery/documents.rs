//! Of a JSON column, only the leaves that the proposal names leave.

use serde_json::json;

use super::init;
use crate::harness::Lab;

#[test]
fn what_a_later_document_adds_stays_in() {
    let lab = Lab::start(
        r#"create table accounts (id int primary key, settings jsonb);
           create table products (id int primary key, specs jsonb, sizes jsonb, extras jsonb);
           create table events (id int primary key, properties jsonb);
           insert into accounts values (1, '{"theme": "dark", "alert": {"enabled": true}, "email": "a@canary.test"}');
           insert into products values (1, '{"legs": 4, "finish": {}}', '[1, 2]', '7')"#,
    );
    init(&lab);
    lab.sql(
        r#"update accounts set settings = settings || '{"home": "1 Canary Row", "alert": {"enabled": true, "to": "canary"}}';
           update products set specs = '{"legs": 3, "finish": {"by": "canary"}, "owner": "canary"}',
                               sizes = '{"for": "canary"}', extras = '["canary"]';
           insert into events values (1, '{"address": "1 Canary Row"}')"#,
    );
    lab.catch_up();
    let settings = lab.events_of("accounts")[0].after("settings").clone();
    assert_eq!([&settings["theme"], &settings["alert"]], [&json!("dark"), &json!({"enabled": true})]);
    assert!(settings["email"].as_str().unwrap().ends_with("@example.com"));
    assert_eq!(*lab.events_of("products")[0].after("specs"), json!({"legs": 3}));
    ["canary", "Canary"].iter().for_each(|raw| lab.assert_nowhere(raw));
}

#[test]
fn keys_that_may_be_data_and_leaves_that_may_be_anything_stay_in() {
    let lab = Lab::start(
        r#"create table boards (id int primary key, doc jsonb);
           insert into boards select n, jsonb_build_object(
               'status', 'open', 'name', 'Zq Canary', 'zorp', 4158675309, 'blurb', 'canary number ' || n,
               'members', jsonb_build_object('zqcanary' || n, '{"email": "a@mail.test"}'::jsonb),
               'admins', '{"xcanary": {"tel": "5551"}, "ycanary": {"tel": "5552"}}'::jsonb,
               'votes', '{"maria.canary": 1, "Zq Canary": 2}'::jsonb,
               'fields', '[{"key": "pin", "value": 867530}]'::jsonb)
           from generate_series(1, 30) n"#,
    );
    init(&lab);
    lab.catch_up();
    assert_eq!(lab.events_of("boards")[0].after("doc")["status"], "open");
    ["canary", "Canary", "867530"].iter().for_each(|raw| lab.assert_nowhere(raw));
}

#[test]
fn a_document_too_large_to_sample_is_masked_whole() {
    let lab = Lab::start(
        "create table products (id int primary key, doc jsonb);
         insert into products values (1, jsonb_build_object('pad', repeat('x', 5000000), 'owner', 'a@mail.test'))",
    );
    init(&lab).assert_line("public.products", "doc", &["\"redact\"", "REVIEW", "could not be sampled"]);
}
