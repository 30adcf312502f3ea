//! Masks give the documented result on every path, built in and as WebAssembly.

use serde_json::json;

use crate::harness::{KEY, Lab, hash, hash_with};

#[test]
fn hash_equals_an_independent_hmac_built_in_and_as_wasm_in_every_copy_of_a_row() {
    let lab = Lab::start(
        "create table users (id int primary key, native text, sandboxed text);
         alter table users replica identity full;
         insert into users values (1, 'ada@example.test', 'ada@example.test')",
    );
    lab.plugin("std", "walmask-std");
    lab.mask("users.native", "hash");
    lab.mask("users.sandboxed", "std.hash");
    let row = |id, text| json!({"id": id, "native": hash(text), "sandboxed": hash(text)});

    let [copied] = lab.deliver();
    lab.sql(
        "insert into users values (2, 'Zoë 🦀', 'Zoë 🦀'), (3, null, null);
         update users set native = '', sandboxed = '' where id = 1; delete from users where id = 2",
    );
    let [insert, nulls, update, delete] = lab.deliver();

    assert_eq!(copied.json["after"], row(1, "ada@example.test"));
    assert_eq!(insert.json["after"], row(2, "Zoë 🦀"));
    assert_eq!(nulls.json["after"], json!({"id": 3, "native": null, "sandboxed": null}));
    assert_eq!(update.json["before"], row(1, "ada@example.test"));
    assert_eq!(update.json["after"], row(1, ""));
    assert_eq!(delete.json["before"], row(2, "Zoë 🦀"));
}

#[test]
fn the_key_and_the_label_choose_the_hash_and_the_table_does_not() {
    let schema =
        "create table a (id int primary key, email text, other text); insert into a values (1, 'x', 'x');
                  create table b (id int primary key, contact text); insert into b values (1, 'x')";
    let longer_than_a_block = "another key ".repeat(9) + "!";
    for key in [KEY, &longer_than_a_block] {
        let lab = Lab::start(schema);
        lab.env("WALMASK_KEY", key);
        lab.mask("a.email", "hash");
        lab.mask("b.contact", "hash");
        lab.mask_with("a.other", "with = 'hash', label = 'mine', options = { length = 20 }");

        let [a, b] = lab.deliver();
        assert_eq!([a.after("email"), b.after("contact")], [&hash_with(key, "hash", "x"); 2]);
        assert_eq!(a.after("other"), &hash_with(key, "mine", "x")[..20]);
    }
}

#[test]
fn redact_and_partial_give_the_same_results_built_in_and_as_wasm() {
    for prefix in ["", "std."] {
        let lab = Lab::start(
            "create table users (id int primary key, name text, age int, ssn text, pin text, card text);
             insert into users values (1, 'Ada', 36, '987-65-4320', '1234', '4111111111111111')",
        );
        lab.plugin("std", "walmask-std");
        for (column, mask) in [("name", "redact"), ("age", "redact"), ("ssn", "partial"), ("pin", "partial")]
        {
            lab.mask(&format!("users.{column}"), &format!("{prefix}{mask}"));
        }
        let options = "options = { keep_first = 2, keep_last = 1, fill = '•' }";
        lab.mask_with("users.card", &format!("with = '{prefix}partial', {options}"));

        let [row] = lab.deliver();
        let expected = json!({
            "id": 1, "name": "***MASKED***", "age": 0, "ssn": "*******4320", "pin": "****", "card": "41•••••••••••••1",
        });
        assert_eq!(row.json["after"], expected);
    }
}

#[test]
fn a_masked_key_matches_across_insert_key_change_and_delete() {
    let lab = Lab::start("create table users (email text primary key)");
    lab.mask("users.email", "hash");
    lab.catch_up();
    lab.sql(
        "insert into users values ('ada@example.test'); update users set email = 'lady@example.test';
         delete from users",
    );

    let [insert, update, delete] = lab.deliver();
    assert_eq!(update.before("email"), insert.after("email"));
    assert_eq!(delete.before("email"), update.after("email"));
    lab.assert_nowhere("@example.test");
}

#[test]
fn rules_keep_omit_and_mask_in_the_tables_that_they_do_not_except() {
    let lab = Lab::start(
        "create table staff (id int primary key, email text, password text); insert into staff values (1, 'a', 'b');
         create table users (like staff including all); insert into users table staff",
    );
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['*']\nomit = ['password']
         [[rules]]\ntables = ['public.*']\nexcept = ['public.staff']\nmask = [{ columns = ['email'], with = 'hash' }]",
    );

    let [staff, user] = lab.deliver();
    assert_eq!(staff.json["after"], json!({"id": 1, "email": "a"}));
    assert_eq!(user.json["after"], json!({"id": 1, "email": hash("a")}));
}

#[test]
fn a_column_with_no_rule_stops_the_run_unless_unlisted_says_otherwise() {
    for (unlisted, row) in [("omit", json!({"id": 1})), ("keep", json!({"id": 1, "note": "a"}))] {
        let lab = Lab::start(
            "create table users (id int primary key, note text); insert into users values (1, 'a')",
        );
        lab.rules("[[rules]]\ntables = ['public.users']\nkeep = ['id']");
        lab.assert_refused("unlisted-column").says("note");

        lab.set("masking.unlisted", unlisted);
        let [copied] = lab.deliver();
        assert_eq!(copied.json["after"], row);
    }
}
