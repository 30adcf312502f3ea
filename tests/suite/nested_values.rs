//! Masks on the elements of arrays and on the targets of JSON paths.

use serde_json::json;

use crate::harness::{Event, Lab, hash};

/// The one row of table `t`, which must come out alike from the snapshot and from the stream.
fn masked_row(lab: &Lab) -> Event {
    let [copied] = lab.deliver();
    lab.sql("with gone as (delete from t returning *) insert into t table gone");
    let [_, streamed] = lab.deliver();
    let after = |event: &Event| {
        event.line.split_once("\"after\":").unwrap().1.split_once(",\"unchanged\"").unwrap().0.to_owned()
    };
    assert_eq!(after(&copied), after(&streamed));
    copied
}

#[test]
fn arrays_are_masked_element_by_element_in_their_shape() {
    let lab = Lab::start(
        r#"create table t (id int primary key, grid int[], bounded text[], empty text[], odd text[], boxes box[], none text[]);
           insert into t values (1, '{{1,2},{3,NULL}}', '[0:1]={a,b}', '{}', '{"NULL",NULL,"x,\"y\""}',
                                 '{(1,1),(0,0);(2,2),(1,1)}', null)"#,
    );
    lab.mask("t.grid", "redact");
    lab.mask("t./^(bounded|empty|odd|boxes|none)$/", "hash");

    let expected = json!({
        "id": 1, "grid": [[0, 0], [0, null]], "bounded": [hash("a"), hash("b")], "empty": [], "none": null,
        "odd": [hash("NULL"), null, hash("x,\"y\"")], "boxes": [hash("(1,1),(0,0)"), hash("(2,2),(1,1)")],
    });
    assert_eq!(masked_row(&lab).json["after"], expected);
}

#[test]
fn results_that_look_like_array_syntax_stay_elements() {
    let lab = Lab::start(
        "create table t (id int primary key, a text[], b text[]); insert into t values (1, '{x,NULL}', '{x}')",
    );
    lab.mask_with("t.a", r#"with = 'redact', options.value = '},"\', nulls = 'mask'"#);
    lab.mask_with("t.b", "with = 'redact', options.value = 'NULL'");
    assert_eq!(masked_row(&lab).json["after"], json!({"id": 1, "a": ["},\"\\", "},\"\\"], "b": ["NULL"]}));
}

#[test]
fn paths_mask_their_targets_in_their_json_type_and_leave_the_rest() {
    let lab = Lab::start(
        r#"create table t (id int primary key, doc json);
           insert into t values (1, '{"big": 123456789012345678901234567890, "c": [{"tel": "canary", "tel": "canary"}, {},
             {"tel": null}, {"tel": 5550100}, {"tel": true}, {"tel": {"home": ["canary"]}}]}')"#,
    );
    lab.mask_with("t.doc", "with = 'redact', options.value = '\"', paths = ['$.c[*].tel', '$.missing']");

    let line = masked_row(&lab).line.replace(' ', "");
    let expected = r#"{"big":123456789012345678901234567890,"c":[{"tel":"\"","tel":"\""},{},{"tel":null},{"tel":0},{"tel":false},{"tel":{"home":["\""]}}]}"#;
    assert!(line.contains(expected), "{line}");
}

#[test]
fn a_mask_of_text_gives_a_json_number_a_number() {
    let lab = Lab::start(
        r#"create table t (id int primary key, doc jsonb); insert into t values (1, '{"a": 987654320, "b": 987654320}')"#,
    );
    lab.mask_with("t.doc", "with = 'partial', paths = ['$.a']");
    lab.mask_with("t.doc", "with = 'email', paths = ['$.b']");

    let row = masked_row(&lab);
    assert_eq!(row.after("doc")["a"], 4320);
    assert!(row.after("doc")["b"].is_number());
    lab.assert_nowhere("987654320");
}

#[test]
fn a_mask_of_dates_takes_a_json_string() {
    let lab = Lab::start(
        r#"create table t (id int primary key, doc jsonb); insert into t values (1, '{"born": "1980-05-17", "seen": "2024-02-29T10:30:00Z"}')"#,
    );
    lab.mask_with("t.doc", "with = 'date_trunc', options.unit = 'year', paths = ['$.*']");
    let row = masked_row(&lab);
    assert_eq!(row.after("doc")["born"], "1980-01-01");
    lab.assert_nowhere("02-29");
}

#[test]
fn two_masks_in_one_nested_array_both_apply_beside_a_dropped_column() {
    let lab = Lab::start(
        r#"create table t (id int primary key, old text, doc jsonb, docs jsonb[], name text); alter table t drop old;
           insert into t values (1, '{"a": [{"b": [{"x": "1", "y": "2"}]}]}', array['{"x": "3", "k": 4}'::jsonb], 'n')"#,
    );
    lab.mask_with("t.doc*", "with = 'hash', paths = ['$..x']");
    lab.mask_with("t.doc", "with = 'redact', paths = ['$.a[*].b[*].y']");
    lab.mask("t.name", "hash");

    let expected = json!({
        "id": 1, "doc": {"a": [{"b": [{"x": hash("1"), "y": "***MASKED***"}]}]}, "docs": [{"x": hash("3"), "k": 4}],
        "name": hash("n"),
    });
    assert_eq!(masked_row(&lab).json["after"], expected);
}

#[test]
fn a_document_nested_beyond_the_limit_stops_the_run_and_does_not_leave() {
    let lab = Lab::start(
        r#"create table t (id int primary key, doc jsonb);
           insert into t values (1, (repeat('{"a":', 2000) || '"canary"' || repeat('}', 2000))::jsonb)"#,
    );
    lab.mask_with("t.doc", "with = 'hash', paths = ['$.a']");
    lab.try_catch_up().failed("mask-failed").says("nested deeper");
    lab.assert_nowhere("canary");
}
