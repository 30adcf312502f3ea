//! What Postgres did not send is absent, and never NULL.

use serde_json::json;

use crate::harness::{Lab, hash};

const DOCUMENTS: &str = "create table documents (id int primary key, title text, body text);
                         alter table documents alter body set storage external";

/// A lab whose one document has a masked body of 1 MB, which is stored out of line.
fn with_long_body(identity: &str) -> (Lab, String) {
    let lab = Lab::start(&format!("{DOCUMENTS}; alter table documents replica identity {identity}"));
    lab.mask("documents.body", "hash");
    lab.catch_up();
    lab.sql("insert into documents values (1, 'draft', repeat('confidential', 90000))");
    let [insert] = lab.deliver();
    let masked = hash(&"confidential".repeat(90_000));
    assert_eq!(insert.after("body"), &masked);
    (lab, masked)
}

#[test]
fn an_unchanged_toast_value_is_listed_and_left_out() {
    let (lab, masked) = with_long_body("default");
    lab.sql("update documents set title = null; update documents set id = 2");

    let [update, key_change] = lab.deliver();
    assert_eq!(update.json["after"], json!({"id": 1, "title": null}));
    assert_eq!(key_change.json["before"], json!({"id": 1}));
    assert_eq!(key_change.json["after"], json!({"id": 2, "title": null}));
    assert_eq!([update.unchanged(), key_change.unchanged()], [["body"], ["body"]]);
    lab.assert_replays("documents", "id", |row| row["body"] = json!(masked));
}

#[test]
fn a_whole_old_row_fills_an_unchanged_toast_value() {
    let (lab, masked) = with_long_body("full");
    lab.sql("update documents set title = 'final'");

    let [update] = lab.deliver();
    assert_eq!(update.json["before"], json!({"id": 1, "title": "draft", "body": masked}));
    assert_eq!(update.json["after"], json!({"id": 1, "title": "final", "body": masked}));
    assert_eq!(update.unchanged(), [""; 0]);
    lab.assert_nowhere("confidential");
}

#[test]
fn null_unchanged_and_new_values_stay_apart_in_one_batch() {
    let (lab, _) = with_long_body("default");
    lab.sql(
        "update documents set title = 'x'; update documents set body = null; update documents set body = ''",
    );

    let [unchanged, nulled, emptied] = lab.deliver();
    assert_eq!(unchanged.json["after"].get("body"), None);
    assert!(nulled.after("body").is_null() && nulled.unchanged().is_empty());
    assert_eq!(emptied.after("body"), &hash(""));
}

#[test]
fn an_omitted_column_is_not_even_listed_as_unchanged() {
    let lab = Lab::start(&format!("{DOCUMENTS}; insert into documents values (1, 'a', repeat('x', 100000))"));
    lab.rules("[[rules]]\ntables = ['public.documents']\nkeep = ['id', 'title']\nomit = ['body']");
    lab.catch_up();
    lab.sql("update documents set title = 'b'");

    let [update] = lab.deliver();
    assert!(!update.line.contains("body"), "{update:?}");
}

#[test]
fn an_old_row_holds_only_the_identity_that_postgres_sent() {
    let lab = Lab::start(
        "create table users (id int primary key, login text not null unique, name text);
         alter table users replica identity using index users_login_key;
         insert into users values (1, 'ada', 'Ada')",
    );
    lab.mask("users.login", "hash");
    lab.mask("users.name", "redact");
    lab.catch_up();
    lab.sql("update users set login = 'lovelace'; delete from users");

    let [update, delete] = lab.deliver();
    assert_eq!(update.json["before"], json!({"login": hash("ada")}));
    assert_eq!(delete.json["before"], json!({"login": hash("lovelace")}));
}

#[test]
fn a_whole_old_row_keeps_its_nulls() {
    let lab = Lab::start(
        "create table readings (place point, detail json, note text);
         alter table readings replica identity full;
         insert into readings values ('(1,2)', '{\"a\": 1}', null), ('(1,2)', '{\"a\": 1}', null)",
    );
    lab.catch_up();
    lab.sql("delete from readings where ctid = '(0,1)'");

    let [delete] = lab.deliver();
    assert_eq!(delete.json["before"], json!({"place": "(1,2)", "detail": {"a": 1}, "note": null}));
}

#[test]
fn an_unchanged_key_that_is_stored_out_of_line_still_identifies_its_row() {
    let lab = Lab::start(
        "create table pages (address text primary key, visits int);
         alter table pages alter address set storage external;
         insert into pages values (repeat('long', 600), 0)",
    );
    lab.mask("pages.address", "hash");
    lab.catch_up();
    lab.sql("update pages set visits = 1");

    let [update] = lab.deliver();
    assert_eq!(update.before("address"), &hash(&"long".repeat(600)));
    assert_eq!(update.after("visits"), 1);
}
