//! No migration of a table's columns exposes one, and after the remedy no row is missing.

use serde_json::json;

use crate::harness::{Lab, Writer, hash};

const ACCEPT: &[&str] = &["run", "--until-caught-up", "--accept-change"];

/// `note` is kept by a pattern and `ssn` is masked.
fn people() -> Lab {
    let lab = Lab::start(
        "create table t (id int primary key, note text, ssn text); insert into t values (1, 'n', 'canary1')",
    );
    lab.mask("t.ssn", "hash");
    lab.catch_up();
    lab
}

fn only_mask(lab: &Lab, columns: &[&str]) {
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['*']");
    columns.iter().for_each(|column| lab.mask(&format!("t.{column}"), "hash"));
}

fn rows(lab: &Lab) -> Vec<serde_json::Value> {
    lab.replay("t", "id").into_values().collect()
}

#[test]
fn a_keep_pattern_does_not_cover_a_later_column() {
    let lab = people();
    let running = lab.stream();
    lab.sql("insert into t values (2, 'n', 's'); alter table t add tax_no text; insert into t values (3, 'n', 's', 'canary')");
    running.wait().failed("new-column").says("public.t.tax_no");
    lab.assert_refused("new-column");
    lab.walmask(&["status"]).says("tax_no");

    lab.mask("t.tax_no", "hash");
    lab.catch_up();
    let expected = [
        json!({"id": 2, "note": "n", "ssn": hash("s")}),
        json!({"id": 3, "note": "n", "ssn": hash("s"), "tax_no": hash("canary")}),
    ];
    assert_eq!(rows(&lab)[1..], expected);
    lab.assert_nowhere("canary");
}

#[test]
fn a_later_column_is_kept_once_accepted_and_the_next_one_is_not() {
    let lab = people();
    lab.sql("alter table t add colour text; insert into t (id, colour) values (2, 'red')");
    lab.walmask(ACCEPT).succeeded();
    assert_eq!(rows(&lab)[1]["colour"], "red");

    lab.sql("alter table t add tax_no text");
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.assert_refused("new-column");
}

#[test]
fn later_columns_follow_unlisted_and_hiding_patterns_at_once() {
    let lab = Lab::start("create table t (id int primary key, a_no text)");
    lab.set("masking.unlisted", "omit");
    lab.mask("t.*_no", "hash");
    let running = lab.stream();
    lab.sql(
        "alter table t add tax_no text, add other text; insert into t values (1, null, 'canary', 'canary')",
    );

    let expected = json!({"id": 1, "a_no": null, "tax_no": hash("canary")});
    assert_eq!(lab.wait_for_events(&running, 1)[0].json["after"], expected);
}

#[test]
fn a_secret_that_moves_under_a_kept_name_stops_the_run_and_never_leaves() {
    let replace = "alter table t drop note; alter table t rename ssn to note";
    let swap =
        "alter table t rename ssn to x; alter table t rename note to ssn; alter table t rename x to note";
    for (migration, masked) in [
        (replace.to_owned(), &["note"][..]),
        (format!("{replace}; alter table t add ssn text"), &["note", "ssn"]),
        (swap.to_owned(), &["note"]),
    ] {
        for is_live in [false, true] {
            let lab = people();
            let running = is_live.then(|| lab.stream());
            lab.sql(&format!(
                "insert into t values (2, 'n', 'canary2'); {migration}; insert into t (id, note) values (3, 'canary3')"
            ));
            running.map(|running| running.wait().failed("column-moved"));
            lab.assert_refused("column-moved");
            lab.walmask(ACCEPT).refused("column-moved").says("would now keep it");

            only_mask(&lab, masked);
            lab.assert_refused("column-moved");
            lab.walmask(ACCEPT).succeeded();
            let rows = rows(&lab);
            assert_eq!(
                [&rows[1]["ssn"], &rows[2]["note"]],
                [&hash("canary2"), &hash("canary3")],
                "{migration}"
            );
            lab.assert_nowhere("canary");
        }
    }
}

#[test]
fn names_that_are_swapped_and_swapped_back_leak_nothing_in_between() {
    let lab = people();
    let swap =
        "alter table t rename ssn to x; alter table t rename note to ssn; alter table t rename x to note";
    lab.sql(&format!("{swap}; insert into t (id, note) values (2, 'canary2'); {swap}"));
    let [row] = lab.deliver();
    assert_eq!(row.after("note"), &hash("canary2"));
}

#[test]
fn a_dropped_secret_stays_hidden_in_the_backlog_with_or_without_its_rule() {
    for (masked, expected) in [(&["ssn"][..], Some(json!(hash("canary2")))), (&[], None)] {
        let lab = people();
        lab.sql(
            "insert into t values (2, 'n', 'canary2'); alter table t drop ssn; insert into t values (3, 'n')",
        );
        lab.assert_refused("column-moved").says("dropped");

        only_mask(&lab, masked);
        lab.walmask(ACCEPT).succeeded();
        let rows = rows(&lab);
        assert_eq!((rows[1].get("ssn"), &rows[2]), (expected.as_ref(), &json!({"id": 3, "note": "n"})));
        lab.catch_up();
        lab.assert_nowhere("canary");
    }
}

#[test]
fn a_column_that_came_and_went_unseen_does_not_leave() {
    let lab = people();
    lab.sql("alter table t add brief text; insert into t values (2, 'n', 's', 'canary'); alter table t drop brief");
    let [row] = lab.deliver();
    assert_eq!(row.json["after"], json!({"id": 2, "note": "n", "ssn": hash("s")}));
}

#[test]
fn kept_columns_may_be_renamed_and_dropped_without_a_stop() {
    let lab = people();
    lab.sql(
        "insert into t values (2, 'a', 's'); alter table t rename note to remark; insert into t values (3, 'b', 's');
         alter table t drop remark; insert into t values (4, 's')",
    );
    let [first, second, third] = lab.deliver();
    assert_eq!([first.after("note"), second.after("remark")], ["a", "b"]);
    assert_eq!(third.json["after"], json!({"id": 4, "ssn": hash("s")}));
}

#[test]
fn each_change_is_read_in_the_type_that_it_had() {
    let lab = Lab::start("create table t (id int primary key, n int)");
    lab.mask("t.n", "redact");
    lab.catch_up();
    lab.sql(
        "insert into t values (1, 5); alter table t alter n type text; insert into t values (2, 'canary')",
    );

    lab.catch_up().says("warning[needs-resync]");
    assert_eq!(rows(&lab), [json!({"id": 1, "n": 0}), json!({"id": 2, "n": "***MASKED***"})]);
}

#[test]
fn what_changes_rows_without_a_change_is_reported_until_a_resync() {
    for migration in
        ["alter table t alter note type text using upper(note)", "alter table t add plan text default 'free'"]
    {
        let lab = people();
        lab.rules("[[rules]]\ntables = ['public.t']\nkeep = ['id', 'note', 'plan']\noptional = true");
        lab.mask("t.ssn", "hash");
        lab.sql("vacuum full t");
        lab.catch_up().never_says("needs-resync");

        lab.sql(migration);
        lab.catch_up().says("warning[needs-resync]").says("walmask resync public.t");
        assert_eq!(lab.walmask(&["status", "--json"]).json()["tables"][0]["state"], "needs-resync");
        lab.walmask(&["resync", "public.t"]).succeeded();
        lab.catch_up().never_says("needs-resync");
        lab.assert_replays("t", "id", |row| row["ssn"] = hash("canary1").into());
    }
}

#[test]
fn migrations_under_load_leak_nothing_and_lose_nothing() {
    let lab = Lab::start(
        "create table t (id int primary key, ssn text, note text) partition by range (id);
         create table t_low partition of t for values from (0) to (1000000)",
    );
    lab.mask("t.ssn", "hash");
    lab.set("source.rescan_seconds", 0.2);
    let writer = Writer::start(&lab, |n| format!("insert into t values ({n}, 'canary{n}')"));
    let mut running = lab.stream();
    for (migration, stop, masked) in [
        ("alter table t add tax_no text default 'canary'", Some("new-column"), &["ssn", "tax_no"][..]),
        ("create table t_high partition of t default; insert into t values (-1, 'canary')", None, &[]),
        ("alter table t alter ssn type varchar(40)", None, &[]),
        (
            "create table later as select 1 id, 'canary' secret; alter table later add primary key (id)",
            None,
            &[],
        ),
        (
            "alter table t drop note; alter table t rename ssn to note",
            Some("column-moved"),
            &["note", "tax_no"],
        ),
        ("alter table t drop tax_no", Some("column-moved"), &["note"]),
    ] {
        writer.let_commit(20);
        lab.sql(migration);
        writer.let_commit(20);
        if let Some(code) = stop {
            running.wait().failed(code);
            only_mask(&lab, masked);
            if code == "column-moved" {
                lab.mask("later.secret", "hash");
            }
            running = lab.launch(&mut lab.command(&["run", "--accept-change"]));
            running.wait_for_log("streaming from");
        }
    }
    writer.stop();
    running.stop();
    lab.catch_up();

    let delivered = lab.replay("t", "id");
    assert_eq!(delivered.len().to_string(), lab.value("select count(*) from t"));
    lab.assert_replays("later", "id", |row| row["secret"] = hash("canary").into());
    lab.assert_nowhere("canary");
}

#[test]
fn no_resync_and_no_broad_keep_lets_a_renamed_secret_out() {
    let lab = Lab::start("create table t (id int primary key, ssn text); insert into t values (1, 'canary')");
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['id', 'note']\noptional = true");
    lab.mask("t.ssn", "hash");
    lab.catch_up();
    lab.sql("alter table t rename ssn to note");
    lab.walmask(&["resync", "public.t"]).succeeded();
    lab.assert_refused("column-moved");
    lab.walmask(ACCEPT).refused("column-moved");
    lab.assert_nowhere("canary");

    lab.rules("[[rules]]\ntables = ['public.t']\nkeep = ['id', 'note']");
    lab.assert_refused("column-moved");
    lab.walmask(ACCEPT).succeeded();
    lab.assert_replays("t", "id", |_| ());
}

#[test]
fn a_secret_that_took_a_kept_name_and_was_then_dropped_stays_hidden() {
    let lab = people();
    lab.sql(
        "alter table t drop note; alter table t rename ssn to note; insert into t values (2, 'canary2');
         alter table t drop note",
    );
    lab.walmask(ACCEPT).succeeded();
    assert_eq!(rows(&lab)[1], json!({"id": 2, "note": hash("canary2")}));
}

#[test]
fn changes_made_under_too_small_an_identity_are_never_skipped_quietly() {
    let lab = Lab::start(
        "create table t (id int primary key, region text); alter table t replica identity full; insert into t values (1, 'EU')",
    );
    lab.rules("[[rules]]\ntables = ['public.t']\nkeep = ['*']\nwhere = \"region == 'EU'\"");
    lab.catch_up();
    lab.sql("alter table t replica identity default; delete from t; alter table t replica identity full");
    lab.try_catch_up().failed("identity-reads").says("walmask resync public.t");

    lab.walmask(&["resync", "public.t"]).succeeded();
    lab.catch_up();
    assert!(rows(&lab).is_empty());
}
