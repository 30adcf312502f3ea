//! Tables and partitions that come, go and change their names.

use serde_json::json;

use crate::harness::{Lab, hash, ops};

const USERS: &str =
    "create table users (id int primary key, email text); insert into users values (1, 'canary1')";
const PARTITIONED: &str = "create table t (id int primary key) partition by range (id);
    create table t_1 partition of t for values from (0) to (10); create table t_2 partition of t for values from (10) to (20);
    insert into t values (1), (11)";

fn watching(schema: &str) -> Lab {
    let lab = Lab::start(schema);
    lab.set("source.rescan_seconds", 0.1);
    lab
}

fn published(lab: &Lab) -> Vec<String> {
    lab.values("select tablename from pg_publication_tables order by 1")
}

#[test]
fn a_later_table_is_added_and_copied_while_the_pipeline_runs() {
    let lab = watching(USERS);
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['id']\nmask = [{ columns = ['email'], with = 'hash' }]",
    );
    let running = lab.stream();
    lab.sql("create table staff (id int primary key, email text); insert into staff values (1, 'canary2')");
    lab.wait_for_events(&running, 2);
    lab.sql("insert into staff values (2, 'canary2')");
    lab.wait_for_events(&running, 3);

    assert_eq!(
        (ops(&lab.events_of("staff")), ops(&lab.events_of("users"))),
        ("rc".to_owned(), "r".to_owned())
    );
    lab.assert_replays("staff", "id", |row| row["email"] = hash("canary2").into());
}

#[test]
fn a_later_table_stays_out_until_all_its_columns_have_a_fate() {
    let lab = watching("create table t (id int primary key)");
    let running = lab.stream();
    lab.sql("create table cards (id int primary key, number text); insert into cards values (1, 'canary'); insert into t values (1)");
    running.wait_for_log("warning[table-left-out]: public.cards");
    running.wait_until("the metric", || {
        running.metrics().sum("walmask_tables", &[("state", "left_out")]) == Some(1.0)
    });
    running.stop();
    lab.try_catch_up().failed("unlisted-column").says("public.cards.number has no rule");
    assert_eq!((published(&lab), ops(&lab.events())), (vec!["t".to_owned()], "c".to_owned()));

    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['*']\n[[rules]]\ntables = ['public.cards']\nkeep = ['*']",
    );
    lab.mask("cards.number", "hash");
    let [card] = lab.deliver();
    assert_eq!(card.after("number"), &hash("canary"));
    lab.assert_nowhere("canary");
}

#[test]
fn a_table_that_is_renamed_over_a_published_one_is_copied_and_the_old_one_stays_out() {
    let lab = watching(USERS);
    lab.mask("users.email", "hash");
    let running = lab.stream();
    lab.sql("create table staging (like users including all); insert into staging values (2, 'canary2')");
    running.wait_for_log("public.staging is left out");
    lab.sql("alter table users rename to users_old; alter table staging rename to users; insert into users_old values (3, 'canary3')");
    running.wait_until("the new table", || lab.replay("users", "id").contains_key("2"));
    running.stop();

    lab.walmask(&["run", "--until-caught-up", "--accept-change"])
        .succeeded()
        .says("protected as those of public.users");
    lab.assert_replays("users", "id", |row| row["email"] = hash("canary2").into());
    assert_eq!(published(&lab), ["users"]);
    lab.assert_nowhere("canary");
}

#[test]
fn a_dropped_table_s_last_changes_arrive_and_its_rules_stay_valid() {
    let lab = Lab::start(USERS);
    lab.mask("users.email", "hash");
    lab.catch_up();
    lab.sql("insert into users values (2, 'canary2'); drop table users");

    lab.catch_up().says("warning[table-gone]");
    assert_eq!(lab.events()[1].after("email"), &hash("canary2"));
    assert_eq!(lab.walmask(&["status", "--json"]).json()["tables"][0]["state"], "gone");
    lab.catch_up();
}

#[test]
fn a_table_that_was_out_of_the_selection_or_the_publication_is_copied_again() {
    let lab = Lab::start(USERS);
    lab.catch_up();
    lab.set("source.except", vec!["public.users"]);
    lab.catch_up();
    assert!(published(&lab).is_empty());
    lab.sql("insert into users values (2, 'b')");
    lab.unset("source.except");
    assert_eq!(ops(&lab.new_events()), "trr");

    lab.sql("alter publication walmask drop table users; insert into users values (3, 'c'); alter publication walmask add table users");
    assert_eq!(ops(&lab.new_events()), "trrr");
}

#[test]
fn a_row_that_precedes_its_partition_s_attachment_arrives_although_its_transaction_is_the_younger() {
    let lab = Lab::start(&format!("{PARTITIONED}; create table t_4 (like t including all)"));
    let replica = lab.replica("");
    lab.catch_up();
    let migration = lab.connect();
    migration.query("begin; select txid_current()").unwrap();
    lab.sql("insert into t_4 values (31)");
    migration.query("alter table t attach partition t_4 for values from (30) to (40); commit").unwrap();
    lab.catch_up();
    replica.assert_equal("t");
}

#[test]
fn a_new_partition_causes_no_backfill_and_a_lost_one_none_in_an_archive() {
    let lab = Lab::start(PARTITIONED);
    lab.set("sinks.0.keep_dropped_partitions", true);
    let replica = lab.add_replica("staging", "");
    lab.catch_up();
    lab.sql("create table t_3 partition of t for values from (20) to (30); insert into t values (21)");
    lab.sql("create table t_4 (like t including all); alter table t attach partition t_4 for values from (30) to (40)");
    lab.sql("insert into t values (31); create table t_9 (like t including all)");
    lab.sql("alter table t attach partition t_9 for values from (90) to (99)");
    lab.catch_up().never_says("copying");
    lab.sql("insert into t values (91)");
    lab.catch_up().never_says("copying");

    lab.sql(
        "drop table t_1; create table t_5 partition of t default; insert into t values (41); drop table t_5",
    );
    assert_eq!(ops(&lab.new_events()), "c");
    replica.assert_equal("t");
    assert_eq!(lab.replay("t", "id").len(), 6);

    lab.sql(
        "begin; create table t_6 (like t including all); savepoint s; insert into t_6 values (50); release s;
         alter table t attach partition t_6 default; commit",
    );
    lab.catch_up().says("partition public.t_6 was attached");
    lab.sql("truncate t_2");
    lab.catch_up().says("partition public.t_2 was truncated");
    lab.assert_replays("t", "id", |_| ());
}

#[test]
fn a_partition_that_one_transaction_creates_fills_and_truncates_leaves_no_row_behind() {
    // Only the partitions of `keyed` show an index in the stream, which saves counting their rows.
    let lab = Lab::start(
        "create table keyed (id int primary key, n int) partition by list (id);
         create table plain (id int primary key) partition by list (id)",
    );
    let replica = lab.add_replica("staging", "");
    let in_both = |transaction: &str| {
        lab.sql(&["keyed", "plain"].map(|table| transaction.replace('@', table)).join(";"));
        let outcome = lab.catch_up();
        ["keyed", "plain"].iter().for_each(|table| lab.assert_replays(table, "id", |_| ()));
        outcome
    };
    lab.catch_up();
    in_both(
        "create table @_1 partition of @ for values in (1, 2, 3); create table @_2 partition of @ for values in (4);
         insert into @ values (1), (4), (2)",
    )
    .never_says("copying");
    in_both(
        "create table @_3 partition of @ for values in (5, 6); insert into @ values (5), (6); truncate @_3",
    )
    .says("partition public.keyed_3 may have been truncated");
    in_both(
        "do $$ begin
           create table @_4 partition of @ for values in (70, 71, 72); insert into @ values (70), (71);
           truncate @_4; insert into @ values (72);
         exception when division_by_zero then end $$",
    );
    assert_eq!(lab.replay("keyed", "id").into_keys().collect::<Vec<_>>(), ["1", "2", "4", "72"]);

    lab.sql("create table keyed_5 partition of keyed for values in (9); insert into keyed values (9), (3)");
    assert_eq!(ops(&lab.new_events()), "cc");
    lab.sql(
        "create table keyed_6 partition of keyed default; insert into keyed values (10, 1), (11, 1);
         truncate keyed_6; insert into keyed values (10, 2)",
    );
    lab.catch_up();
    replica.assert_equal("keyed");
}

#[test]
fn a_detached_partition_keeps_and_hides_what_its_root_did() {
    let lab = Lab::start(
        "create table t (id int primary key, ssn text, note text) partition by list (id);
         create table t_1 partition of t for values in (1); create table t_2 partition of t for values in (2);
         insert into t values (1, 'canary', 'n'), (2, 'canary', 'n')",
    );
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['*', 'memo']\noptional = true
         mask = [{ columns = ['ssn'], with = 'hash' }]",
    );
    lab.catch_up();
    lab.sql("alter table t rename ssn to memo");
    lab.catch_up();
    lab.sql("alter table t detach partition t_1");
    lab.catch_up();
    assert_eq!(lab.replay("t_1", "id")["1"], json!({"id": 1, "memo": hash("canary"), "note": "n"}));

    lab.sql(
        "alter table t detach partition t_2; alter table t_2 drop note; alter table t_2 rename memo to note",
    );
    lab.catch_up();
    assert_eq!(lab.replay("t_2", "id")["2"], json!({"id": 2, "note": hash("canary")}));
    lab.assert_nowhere("canary");
}

#[test]
fn a_rule_that_names_a_table_lifts_neither_its_former_where_nor_its_except() {
    let lab = Lab::start(
        "create table staff (id int primary key); create table crew (primary key (id)) inherits (staff);
         create table audit (id int primary key); insert into crew values (1), (2); insert into audit values (1)",
    );
    lab.set("source.except", vec!["public.aud?t"]);
    let rules = |filter: &str| {
        lab.rules(&format!(
            "[[rules]]\ntables = ['public.staff']\nkeep = ['id']\nwhere = 'id > 1'
             [[rules]]\ntables = ['public.log']\nkeep = ['id']\noptional = true
             [[rules]]\ntables = ['public.crew']\nkeep = ['id']\n{filter}"
        ))
    };
    rules("");
    lab.catch_up();
    lab.sql("alter table crew no inherit staff; alter table audit rename to log");
    let held = lab.try_catch_up().failed("table-left-out").says("or has `where = \"true\"`");
    assert_eq!((published(&lab), ops(&lab.events())), (vec!["staff".to_owned()], "r".to_owned()));

    let tables = held.stderr.split_once("set `tables = ").unwrap().1.split_once('`').unwrap().0;
    lab.set("source.tables", serde_json::from_str::<Vec<String>>(tables).unwrap());
    rules("where = \"true\"");
    lab.catch_up();
    assert_eq!(published(&lab), ["crew", "log", "staff"]);
    ["crew", "log"].iter().for_each(|table| lab.assert_replays(table, "id", |_| ()));

    for (migration, ids) in [("inherit", &["2"][..]), ("no inherit", &["1", "2"])] {
        lab.sql(&format!("alter table crew {migration} staff"));
        lab.catch_up();
        assert_eq!(lab.replay("crew", "id").into_keys().collect::<Vec<_>>(), ids);
    }
}

#[test]
fn rows_that_slip_out_from_under_their_rules_stay_out_until_a_rule_names_them() {
    let lab = Lab::start(
        "create table users (id int primary key, name text) partition by range (id); create table users_1 partition of users default;
         create table orders (id int primary key, name text); create table audit (like orders including all);
         create table staff (like orders including all); create table crew (primary key (id)) inherits (staff);
         insert into users values (1, 'canary'); insert into orders table users; insert into audit table users; insert into crew table users",
    );
    lab.set("source.except", vec!["public.audit"]);
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['id', 'name']\n[[rules]]\ntables = ['public.orders']\nwhere = 'id > 1'");
    lab.mask("users.name", "hash");
    lab.mask("staff.name", "hash");
    lab.catch_up();
    lab.sql(
        "alter table users detach partition users_1; alter table orders rename to orders_old;
         alter table audit rename to audit_old; alter table crew no inherit staff; create table audit ()",
    );
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.walmask(&["run", "--until-caught-up", "--accept-change"]).failed("table-left-out");
    assert_eq!(published(&lab), ["staff", "users"]);

    lab.mask("users_1.name", "hash");
    lab.mask("crew.name", "hash");
    lab.catch_up();
    lab.assert_replays("users_1", "id", |row| row["name"] = hash("canary").into());
    lab.assert_nowhere("canary");
}

#[test]
fn an_except_holds_for_the_tables_that_inherit() {
    let lab = Lab::start(&format!(
        "{USERS}; create table heirs (primary key (id)) inherits (users); insert into heirs values (2, 'canary')"
    ));
    lab.set("source.except", vec!["public.users"]);
    let [] = lab.deliver();
}
