//! No migration of a table's columns exposes one, and none stops the others.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Lab, hash, ops};

const ACCEPT: &[&str] = &["run", "--until-caught-up", "--accept-change"];
const SWAP: &str =
    "alter table t rename ssn to x; alter table t rename note to ssn; alter table t rename x to note";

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
    assert_eq!(
        lab.wait_for_events(&running, 3)[2].json["after"],
        json!({"id": 3, "note": "n", "ssn": hash("s")})
    );
    let withheld = || running.metrics().sum("walmask_columns_withheld", &[("table", "public.t")]);
    let ready = running.get("/readyz");
    assert_eq!((withheld(), ready.status), (Some(1.0), 200));
    assert!(ready.body.contains("public.t.tax_no is withheld"), "{}", ready.body);
    lab.walmask(&["status"]).says("public.t.tax_no is withheld");

    lab.mask("t.tax_no", "hash");
    running.signal(Signal::HUP);
    running.wait_until("the backfill", || rows(&lab).iter().any(|row| row["tax_no"] == hash("canary")));
    assert_eq!(withheld(), Some(0.0));
    running.stop();
    lab.catch_up();
    assert_eq!(rows(&lab)[1], json!({"id": 2, "note": "n", "ssn": hash("s"), "tax_no": null}));
    lab.assert_nowhere("canary");
}

#[test]
fn under_stop_a_later_column_ends_the_run_and_its_changes_wait_for_a_rule() {
    let lab = people();
    lab.set("masking.unlisted", "stop");
    let running = lab.stream();
    lab.sql("alter table t add tax_no text; insert into t values (2, 'n', 's', 'canary')");
    running.wait().failed("new-column").says("public.t.tax_no");
    lab.assert_refused("new-column");

    lab.mask("t.tax_no", "hash");
    let [row] = lab.deliver();
    assert_eq!(row.after("tax_no"), &hash("canary"));
}

#[test]
fn accept_change_lets_out_only_the_columns_that_were_shown() {
    let lab = people();
    lab.sql("alter table t add colour text; insert into t (id, colour) values (2, 'red')");
    lab.walmask(&["check"]).succeeded().says("public.t.colour is withheld");
    lab.sql("alter table t add tax_no text default 'canary'");
    lab.walmask(ACCEPT)
        .failed("new-column")
        .says("public.t.colour is kept from now on")
        .says("tax_no is withheld");
    assert_eq!(rows(&lab)[1]["colour"], "red");

    lab.walmask(&["resync", "--all"]).succeeded();
    lab.try_catch_up().failed("new-column");
    lab.assert_nowhere("canary");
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
fn a_secret_that_moves_under_a_kept_name_stays_masked() {
    let replace = "alter table t drop note; alter table t rename ssn to note";
    for migration in [replace, &format!("{replace}; alter table t add ssn text"), SWAP] {
        for is_live in [false, true] {
            let lab = people();
            let running = is_live.then(|| lab.stream());
            lab.sql(&format!(
                "insert into t values (2, 'n', 'canary2'); {migration}; insert into t (id, note) values (3, 'canary3')"
            ));
            if let Some(running) = running {
                running.wait_for_log("public.t.note was renamed from ssn, and stays hidden");
                running.stop();
            }
            lab.walmask(ACCEPT).succeeded();
            let notes: Vec<_> = rows(&lab).iter().map(|row| row["note"].clone()).collect();
            assert_eq!(notes, ["canary1", "canary2", "canary3"].map(hash), "{migration}");
            lab.assert_nowhere("canary");
        }
    }
}

#[test]
fn names_that_are_swapped_and_swapped_back_leak_nothing_in_between() {
    let lab = people();
    lab.sql(&format!("{SWAP}; insert into t (id, note) values (2, 'canary2'); {SWAP}"));
    assert_eq!(lab.new_events()[0].after("note"), &hash("canary2"));
    assert_eq!(rows(&lab)[1], json!({"id": 2, "note": null, "ssn": hash("canary2")}));
}

#[test]
fn a_dropped_secret_stays_hidden_in_the_backlog_with_or_without_its_rule() {
    for (masked, expected) in [(&["ssn"][..], Some(json!(hash("canary2")))), (&[], None)] {
        let lab = people();
        lab.sql(
            "insert into t values (2, 'n', 'canary2'); alter table t drop ssn; insert into t values (3, 'n')",
        );
        only_mask(&lab, masked);
        lab.catch_up();
        let rows = rows(&lab);
        assert_eq!((rows[1].get("ssn"), &rows[2]), (expected.as_ref(), &json!({"id": 3, "note": "n"})));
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

    let events = lab.new_events();
    assert_eq!((ops(&events), events[0].after("n")), ("cctrr".to_owned(), &json!(0)));
    assert_eq!(rows(&lab), [1, 2].map(|id| json!({"id": id, "n": "***MASKED***"})));
}

#[test]
fn only_what_changes_rows_without_a_change_causes_a_backfill() {
    let lab = Lab::start(
        "create type mood as enum ('calm'); create table t (id int primary key, note varchar(9), mood mood, old int);
         insert into t values (1, 'n', 'calm', 0)",
    );
    lab.set("masking.unlisted", "keep");
    lab.catch_up();
    lab.sql("vacuum full t");
    lab.catch_up();
    lab.sql(
        "alter table t add plan text, alter note type text, alter note set not null, drop old;
         alter table t alter plan set default 'free'; create index on t (note); alter type mood add value 'glad'",
    );
    let [] = lab.deliver();

    for migration in
        ["alter table t alter note type text using upper(note)", "alter table t add n int default 1"]
    {
        lab.sql(migration);
        lab.walmask(&["check"]).succeeded().says("warning[stale-rows]");
        assert_eq!(ops(&lab.new_events()), "tr");
        lab.assert_replays("t", "id", |_| ());
    }
}

#[test]
fn a_label_that_came_and_was_renamed_unseen_is_not_left_in_the_sink() {
    let lab =
        Lab::start("create type mood as enum ('calm'); create table t (id int primary key, moods mood[])");
    lab.catch_up();
    lab.sql("alter type mood add value 'cross'");
    lab.sql("insert into t values (1, '{calm,cross}'); alter type mood rename value 'cross' to 'angry'");
    lab.sql("alter type mood add value 'cross'");
    lab.catch_up();
    assert_eq!(rows(&lab)[0]["moods"], json!(["calm", "angry"]));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_table_that_keeps_going_stale_waits_for_its_next_backfill() {
    let lab = people();
    lab.set("source.rescan_seconds", 0.1);
    let running = lab.stream();
    let backfills = || running.metrics().sum("walmask_backfills_total", &[("reason", "stale")]).unwrap();
    let mut rewrites = 0;
    running.wait_until("a stale table that waits", || {
        rewrites += 1;
        lab.sql(&format!("alter table t alter note type text using '{rewrites}' || ''"));
        running.metrics().sum("walmask_tables", &[("state", "stale")]) == Some(1.0)
            && backfills() >= 1.0
            && running.log().matches("is stale, and is backfilled").count() >= 3
            && lab.walmask(&["status", "--json"]).json()["tables"][0]["state"] == "stale"
    });
    let last = rewrites.to_string();
    running.wait_until("the last one", || rows(&lab).iter().any(|row| row["note"] == last));
}

#[test]
fn a_kept_column_that_is_filled_from_a_hidden_one_is_withheld_until_it_is_accepted() {
    let lab = people();
    lab.set("masking.unlisted", "keep");
    let running = lab.stream();
    lab.sql("alter table t add contact text; update t set contact = 'by post'");
    lab.wait_for_events(&running, 2);
    lab.sql("update t set contact = 'no. ' || upper(ssn); insert into t (id) values (2)");
    running.wait_until("the later row", || rows(&lab).len() == 2);
    running.stop().says("public.t.contact is new or was rewritten, and repeats values of public.t.ssn");
    lab.try_catch_up().failed("hidden-value");
    ["canary", "CANARY"].iter().for_each(|canary| lab.assert_nowhere(canary));

    lab.walmask(ACCEPT).succeeded();
    assert_eq!(rows(&lab)[0]["contact"], "no. CANARY1");
}

#[test]
fn no_resync_and_no_broad_keep_lets_a_renamed_secret_out() {
    let lab = Lab::start("create table t (id int primary key, ssn text); insert into t values (1, 'canary')");
    let keep_note =
        |table| format!("[[rules]]\ntables = ['public.{table}']\nkeep = ['id', 'note']\noptional = true");
    lab.rules(&keep_note("*"));
    lab.mask("t.ssn", "hash");
    lab.catch_up();
    lab.sql("alter table t rename ssn to note");
    lab.rules(&keep_note("*"));
    lab.walmask(&["resync", "public.t"]).succeeded();
    lab.try_catch_up().failed("column-moved").says("was hidden as public.t.ssn");
    lab.walmask(ACCEPT).failed("column-moved");

    lab.rules(&keep_note("t"));
    lab.try_catch_up().failed("column-moved");
    lab.assert_nowhere("canary");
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
    assert_eq!(lab.new_events()[0].json["after"], json!({"id": 2, "note": hash("canary2")}));
    lab.assert_nowhere("canary");
}

#[test]
fn changes_made_under_too_small_an_identity_are_never_skipped_quietly() {
    let lab = Lab::start(
        "create table t (id int primary key, region text); alter table t replica identity full; insert into t values (1, 'EU')",
    );
    lab.rules("[[rules]]\ntables = ['public.t']\nkeep = ['*']\nwhere = \"region == 'EU'\"");
    lab.catch_up();
    lab.sql("alter table t replica identity default; delete from t; alter table t replica identity full");
    lab.catch_up().says("error[identity-reads]");
    assert!(rows(&lab).is_empty());

    lab.set("masking.on_error", "stop");
    lab.sql("alter table t replica identity default; insert into t values (2, 'EU'), (3, 'US')");
    lab.sql("update t set region = 'EU'; alter table t replica identity full");
    lab.try_catch_up().failed("identity-reads").says("run `walmask resync public.t`");
    lab.walmask(&["resync", "public.t"]).succeeded();
    lab.catch_up();
    lab.assert_replays("t", "id", |_| ());
}

#[test]
fn no_roundabout_way_gets_a_hidden_value_under_a_kept_name() {
    let tables = ["renamed", "brief", "swapped", "scrubbed", "unruled", "parent"];
    let create = |name| {
        format!(
            "create table {name} (id int primary key, ssn text, note text); insert into {name} values (1, 'canary', 'n');"
        )
    };
    let lab = Lab::start(&tables.map(create).concat());
    lab.sql("create table child (primary key (id)) inherits (parent); insert into child values (2, 'canary', 'n')");
    let rules = |masked: &[&str]| {
        lab.rules(
            "[[rules]]\ntables = ['public.*']\nkeep = ['id', 'note', 'memo']\noptional = true
             [[rules]]\ntables = ['public.child']\nkeep = ['*']",
        );
        masked.iter().for_each(|table| lab.mask(&format!("{table}.ssn"), "hash"));
        lab.mask("scrubbed.note", "scrub");
    };
    rules(&tables);
    lab.catch_up();
    lab.sql("create table staging (like swapped including all)");
    lab.try_catch_up().failed("unlisted-column");

    lab.sql(
        "alter table renamed drop note, add note text; update renamed set note = ssn; alter table renamed rename note to memo;
         alter table brief drop note, add token text; update brief set token = 'canary of its own'; alter table brief drop token;
         insert into staging select id, ssn, ssn from swapped; drop table swapped; alter table staging rename to swapped;
         alter table scrubbed drop note; alter table scrubbed rename ssn to note;
         alter table unruled add memo text; update unruled set memo = ssn; alter table unruled drop ssn;
         alter table child no inherit parent; update child set note = 'm'",
    );
    rules(&["renamed", "brief", "swapped", "scrubbed", "parent"]);
    let outcome = lab.try_catch_up().failed("hidden-value");
    for column in ["renamed.memo", "swapped.note", "unruled.memo", "child.ssn"] {
        assert!(outcome.stderr.contains(&format!("public.{column} is withheld")), "{column}: {outcome}");
    }
    assert_eq!(lab.replay("scrubbed", "id")["1"]["note"], hash("canary"));
    rules(&["renamed", "brief", "swapped", "parent"]);
    lab.walmask(&["resync", "public.scrubbed"]).succeeded();
    lab.try_catch_up().says("public.scrubbed.note is withheld");
    lab.assert_nowhere("canary");
}
