//! Masks on the elements of arrays and on the targets of JSON paths, and what leaves of the rest of a document.

use std::fs;

use serde_json::{Value, json};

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
fn paths_mask_their_targets_in_their_json_type_and_can_keep_the_rest() {
    let lab = Lab::start(
        r#"create table t (id int primary key, doc json);
           insert into t values (1, '{"big": 123456789012345678901234567890, "c": [{"tel": "canary", "tel": "canary"}, {},
             {"tel": null}, {"tel": 5550100}, {"tel": true}, {"tel": {"home": ["canary"]}}]}')"#,
    );
    lab.mask_with(
        "t.doc",
        "with = 'redact', options.value = '\"', paths = ['$.c[*].tel', '$.missing'], rest = 'keep'",
    );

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
        "id": 1, "doc": {"a": [{"b": [{"x": hash("1"), "y": "***MASKED***"}]}]}, "docs": [{"x": hash("3")}],
        "name": hash("n"),
    });
    assert_eq!(masked_row(&lab).json["after"], expected);
}

/// The `doc` of each event.
fn documents(events: &[Event]) -> Value {
    events.iter().map(|event| event.after("doc").clone()).collect()
}

#[test]
fn nothing_leaves_of_a_document_but_what_a_path_names() {
    let lab = Lab::start(
        r#"create domain profile as json;
           create table t (id int primary key, doc profile, region text default 'EU');
           alter table t replica identity full;
           insert into t values (1, '{"email": "a", "Email": "canary", "password": "canary"}')"#,
    );
    lab.mask_with("t.doc", "with = 'hash', paths = ['$.email', '$.home.tel'], when = \"region == 'EU'\"");
    lab.catch_up();
    lab.sql(
        r#"insert into t values (2, to_json('{"email": "canary"}'::text)), (3, '["canary", {"canary": 1}]'),
             (4, '{"home": "{\"tel\": \"canary\"}", "\u0065mail": "a", "canary": {"email": "canary"}}'), (5, null);
           insert into t values (6, '{"email": "a", "backup_email": "canary"}', 'US');
           update t set id = 7 where id = 1"#,
    );
    lab.catch_up();

    let (events, masked) = (lab.events(), json!({"email": hash("a")}));
    assert_eq!(documents(&events[..6]), json!([masked, null, [null, {}], masked, null, {"email": "a"}]));
    assert_eq!(events[6].before("doc"), &masked);
    lab.walmask(&["preview", "public.t"]).succeeded().says(&hash("a")[..8]);
    lab.assert_nowhere("canary");
}

#[test]
fn a_key_that_is_data_does_not_leave_from_beneath_a_masked_place() {
    let lab = Lab::start(
        r#"create table t (id int primary key, doc jsonb);
           insert into t values (1, '{"emails": {"canary@example.test": true, "work": "a"}, "sizes": {"42": "a"}}')"#,
    );
    lab.mask_with("t.doc", "with = 'hash', paths = ['$.emails', '$.sizes'], keep_paths = ['$.sizes']");
    lab.catch_up();

    assert_eq!(
        documents(&lab.events()),
        json!([{"emails": {"work": hash("a")}, "sizes": {"42": hash("a")}}])
    );
    lab.assert_nowhere("canary");
}

#[test]
fn all_entries_on_a_column_say_together_what_leaves_of_it() {
    let document = r#"'{"plan": {"name": "pro", "owner": "a"}, "n": 7, "card": {"last4": "canary"}, "canary@x.test": 1}'"#;
    let lab = Lab::start(&format!(
        "create table t (id int primary key, kept jsonb, many jsonb[], redacted jsonb, chained jsonb, copied text);
         insert into t values (1, {document}, array[{document}::jsonb, null], {document}, {document}, '')"
    ));
    lab.mask_with("t./^(kept|many|redacted|chained)$/", "keep_paths = ['$.plan']");
    lab.mask_with("t.kept", "keep_paths = ['$.n'], rest = 'keep'");
    lab.mask_with("t.kept", "with = 'hash', paths = ['$.plan.owner'], rest = 'omit'");
    lab.mask_with("t.redacted", "rest = 'redact'");
    lab.mask("t.chained", "hash");
    lab.mask_with("t.copied", "with = 'hash', args = ['redacted']");
    let replica = lab.add_replica("replica", "");

    let row = masked_row(&lab);
    let plan = json!({"name": "pro", "owner": "a"});
    assert_eq!(row.after("kept"), &json!({"n": 7, "plan": {"name": "pro", "owner": hash("a")}}));
    assert_eq!(row.after("many"), &json!([{"plan": plan}, null]));
    assert_eq!(row.after("redacted"), &json!({"plan": plan, "n": 0, "card": {"last4": "***MASKED***"}}));
    assert_eq!(row.after("chained"), &hash(r#"{"plan": {"name": "pro", "owner": "a"}}"#));
    assert_eq!(row.after("copied"), &hash(&replica.value("select redacted from t")));
    lab.walmask(&["verify"]).succeeded();
    lab.assert_nowhere("canary");
}

#[test]
fn an_unchanged_toast_document_stays_unchanged() {
    let lab = Lab::start(
        "create table t (id int primary key, n int, doc jsonb); alter table t alter doc set storage external;
         insert into t values (1, 1, jsonb_build_object('theme', 'dark', 'notes', repeat('canary', 2000)))",
    );
    lab.mask_with("t.doc", "keep_paths = ['$.theme']");
    let [copied] = lab.deliver();
    lab.sql("update t set n = 2");
    let [updated] = lab.deliver();
    assert_eq!((copied.after("doc"), updated.unchanged()), (&json!({"theme": "dark"}), vec!["doc"]));
}

#[test]
fn keep_paths_are_refused_where_they_could_not_work() {
    let lab = Lab::start("create table t (doc jsonb primary key, other jsonb, name text)");
    for (column, entry, code) in [
        ("name", "keep_paths = ['$.a']", "mask-refused"),
        ("doc", "keep_paths = ['$.a']", "unique-collision"),
        ("other", "keep_paths = ['a']", "bad-path"),
        ("other", "keep_paths = ['$.a'], with = 'redact'", "bad-value"),
        ("other", "keep_paths = ['$.a'], paths = ['$.b']", "missing-key"),
        ("other", "keep_paths = ['$.a'], when = 'true'", "missing-key"),
        ("ohter", "keep_paths = ['$.a']", "unknown-column"),
    ] {
        lab.rules(KEEP_ALL);
        lab.mask_with(&format!("t.{column}"), entry);
        lab.assert_refused(code);
    }
}

const KEEP_ALL: &str = "[[rules]]\ntables = ['public.*']\nkeep = ['*']";
const PROFILE: &str = r#"create table t (id int primary key, doc jsonb);
                         insert into t values (1, '{"email": "a", "plan": "pro", "n": 1}')"#;

fn mask_email_and(lab: &Lab, more: &str) {
    lab.rules(KEEP_ALL);
    lab.mask_with("t.doc", &format!("with = 'hash', paths = ['$.email']{more}"));
}

#[test]
fn a_run_whose_rest_changes_is_refused_with_two_remedies_that_work() {
    let lab = Lab::start(PROFILE);
    mask_email_and(&lab, ", rest = 'keep'");
    lab.catch_up();
    let state = fs::read_to_string(lab.path("state/tables.json")).unwrap();
    assert!(state.contains(RELEASED_FINGERPRINT), "{state}");

    mask_email_and(&lab, "");
    lab.assert_refused("rules-changed")
        .says("set rest = \"keep\" to go on as before")
        .says("`keep_paths`, and run `walmask resync public.t`");
    mask_email_and(&lab, ", rest = 'keep'");
    let [] = lab.deliver();

    mask_email_and(&lab, ", keep_paths = ['$.plan']");
    lab.assert_refused("rules-changed").says("set rest = \"keep\" and no `keep_paths`");
    lab.walmask(&["resync", "public.t"]).succeeded();
    lab.catch_up();
    lab.assert_replays("t", "id", |row| row["doc"] = json!({"email": hash("a"), "plan": "pro"}));

    mask_email_and(&lab, ", keep_paths = ['$.plan', '$.n']");
    lab.assert_refused("rules-changed").never_says("`rest`");
}

/// What release 0.1.0, which kept the rest, stored for that column.
const RELEASED_FINGERPRINT: &str = "692775888666825b2ad5d265";

#[test]
fn an_incremental_copy_whose_rest_changes_is_refused_with_two_remedies_that_work() {
    let lab = Lab::start(PROFILE);
    lab.set("copy.incremental", "'public.t' = 'id'".parse::<toml::Table>().unwrap());
    mask_email_and(&lab, ", rest = 'keep'");
    lab.walmask(&["copy"]).succeeded();

    mask_email_and(&lab, "");
    let refusal = lab.walmask(&["copy"]).refused("incremental-unfit");
    refusal.says("set rest = \"keep\" to go on as before").says("mode = \"replace\"");
    mask_email_and(&lab, ", rest = 'keep'");
    lab.walmask(&["copy"]).succeeded();
    assert_eq!(lab.events().len(), 1);

    mask_email_and(&lab, ", keep_paths = ['$.plan']");
    lab.set("copy.mode", "replace");
    lab.walmask(&["copy"]).succeeded();
    lab.assert_replays("t", "id", |row| row["doc"] = json!({"email": hash("a"), "plan": "pro"}));
}

#[test]
fn a_value_nested_beyond_the_limit_is_hidden_whole_and_nothing_stops() {
    let lab = Lab::start("create table t (id int primary key, doc jsonb, searched jsonb)");
    lab.mask_with("t.doc", "with = 'hash', paths = ['$.a', '$.b']");
    lab.mask_with("t.searched", "with = 'hash', paths = ['$..b'], rest = 'keep'");
    lab.catch_up();
    lab.sql(
        r#"insert into t select n, deep, deep from unnest(array[200, 2000]) n,
             cast('{"b": "x", "a": ' || repeat('{"a":', n) || '{"b": "canary"}' || repeat('}', n + 1) as jsonb) deep"#,
    );

    let hidden = json!({"a": {}, "b": hash("x")});
    for event in lab.deliver::<2>() {
        assert_eq!([event.after("doc"), event.after("searched")], [&hidden; 2]);
    }
    lab.assert_nowhere("canary");
}

#[test]
fn check_shows_what_is_partly_raw_and_warns_of_a_path_that_matches_nothing() {
    let lab = Lab::start(
        r#"create table t (id int primary key, doc jsonb, docs json[], nick text, note text, hidden text);
           create table empty (id int primary key, doc jsonb);
           insert into t values (1, '{"email": "canary", "plan": null}', array['{"a": "canary"}'::json])"#,
    );
    lab.mask_with("*.doc", "with = 'hash', paths = ['$.email', '$.Email'], keep_paths = ['$.plan']");
    lab.mask_with("t.docs", "keep_paths = ['$.a', '$.b']");
    lab.mask_with("t.nick", "with = 'hash', when = 'id > 0'");
    lab.mask("t./^(note|hidden)$/", "scrub");
    lab.mask("t.hidden", "redact");

    let report = lab.walmask(&["check", "--json"]).succeeded().json();
    let columns = report["tables"][1]["columns"].as_array().unwrap();
    let partly_raw: Vec<_> =
        columns.iter().filter(|it| it["partly_raw"] == true).map(|it| &it["column"]).collect();
    assert_eq!(partly_raw, ["doc", "docs", "nick", "note"]);
    assert_eq!(json!([columns[1]["keep_paths"], columns[1]["rest"]]), json!([["$.plan"], "omit"]));
    let unmatched =
        report["problems"].as_array().unwrap().iter().filter(|it| it["code"] == "unmatched-pattern");
    assert_eq!(
        unmatched.map(|it| &it["message"]).collect::<Vec<_>>(),
        [
            "`$.Email` matches nothing in a sample of public.t.doc (documents: 1)",
            "`$.b` matches nothing in a sample of public.t.docs (documents: 1)"
        ]
    );
    let text = lab.walmask(&["check"]).succeeded();
    text.says("mask hash at $.email, $.Email; keep $.plan; omit the rest (partly raw)").says("partly raw: 5");
    lab.assert_nowhere("canary");
}

/// Every standard mask that takes JSON targets, each on a column of its own, as `<prefix><mask>`.
fn odd_documents(prefix: &str) -> (Lab, usize) {
    let masks: Vec<_> = walmask_std::MASKS.iter().map(|mask| mask.name).collect();
    let each =
        |item: &dyn Fn(&str) -> String| masks.iter().map(|mask| item(mask)).collect::<Vec<_>>().join(", ");
    let lab = Lab::start(&format!(
        r#"create table t (id int primary key, {});
           insert into t select 1, {} from cast('["", "\u0000", "a\u0000@b.c 1234567", "\ud800x\udc00", "😀\u202e", "NaN",
             "infinity", "2023-02-31", "4294967295-01-01 BC", "5874897-12-31", "::ffff:0:0/0", "000-00-0000", "-", "$,",
             0, -0, -0.0, 0e0, 1E+2, 1e1000, 1e1001, -1e-1000, 1e99999999999999999999, 9223372036854775808, true, null, '
             || repeat('9', 3000) || ', "' || repeat('é1 ', 3000) || '"]' as json) doc"#,
        each(&|mask| format!("\"{mask}\" json")),
        each(&|_| "doc".to_owned())
    ));
    for mask in &masks {
        let options = match *mask {
            "constant" => "value = 'x'",
            "choice" => "values = ['x']",
            "regex" => "pattern = '[0-9]'",
            _ => "",
        };
        let entry = format!("with = '{prefix}{mask}', options = {{ {options} }}, paths = ['$[*]']");
        lab.mask_with(&format!("t.{mask}"), &entry);
    }
    (lab, masks.len())
}

/// Some results are beyond a JSON reader's numbers, so Postgres reads the events.
fn assert_all_masked((lab, masks): &(Lab, usize)) {
    lab.catch_up();
    let line = fs::read_to_string(&lab.files()[0]).unwrap().replace("\\u0000", "");
    let whole = format!(
        "select count(*) from json_each($event${line}$event$::json -> 'after')
         where key <> 'id' and json_array_length(value) = 28"
    );
    assert_eq!(lab.value(&whole), masks.to_string());
}

#[test]
fn no_value_in_a_document_stops_a_standard_mask() {
    assert_all_masked(&odd_documents(""));
}

#[test]
fn no_value_in_a_document_nor_a_long_array_stops_a_standard_mask_in_the_sandbox() {
    let odd = odd_documents("std.");
    let (lab, _) = &odd;
    lab.plugin("std", "walmask-std");
    lab.set("plugins.std.memory_mb", 64);
    lab.sql("create table u as select 1 as id, array_fill(1, array[1000000]) as n; alter table u add primary key (id)");
    lab.mask_with("u.n", "with = 'std.redact'");
    lab.sql("alter table u add tags text[] default array_fill('a'::text, array[5000]), add body text default repeat('x', 20000)");
    lab.mask_with("u.tags", "with = 'std.redact', args = ['tags', 'body']");
    assert_all_masked(&odd);
}

#[test]
fn a_short_hash_of_a_number_is_one_that_jsonb_holds() {
    let lab = Lab::start(
        "create table t (id int primary key, doc jsonb); insert into t select 1, jsonb_agg(n) from generate_series(1, 5000) n",
    );
    lab.mask_with("t.doc", "with = 'hash', options.length = 8, paths = ['$']");
    let replica = lab.replica("");
    lab.catch_up();
    assert_eq!(replica.value("select jsonb_array_length(doc) from t"), "5000");
}

#[test]
fn a_kept_value_of_any_depth_reaches_every_format() {
    for format in ["json", "debezium", "csv", "parquet"] {
        let lab = Lab::start(
            "create table t (id int primary key, doc jsonb, kept json);
             insert into t select 1, deep::jsonb, deep::json from concat(repeat('[', 5000), repeat(']', 5000)) deep",
        );
        lab.mask_with("t.doc", "keep_paths = ['$[*]']");
        lab.set("sinks.0.format", format);
        lab.catch_up();
        let file = fs::read(&lab.files()[0]).unwrap();
        let brackets = file.iter().filter(|&&byte| byte == b'[').count();
        assert!(if format == "parquet" { file.ends_with(b"PAR1") } else { brackets >= 10_000 }, "{format}");
    }
}

#[test]
fn an_array_whose_results_would_pass_a_gigabyte_becomes_empty() {
    let lab = Lab::start(
        "create table t (id int primary key, tags text[], body text);
         insert into t values (1, array_fill('a'::text, array[20000]), repeat('x', 60000)), (2, '{a}', 'y')",
    );
    lab.mask_with("t.tags", "with = 'regex', options.pattern = '^z', args = ['body']");
    let [large, small] = lab.deliver();
    assert_eq!([large.after("tags"), small.after("tags")], [&json!([]), &json!(["y"])]);
}
