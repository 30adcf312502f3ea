//! Rows and columns that reach a new name in several steps, or in one with another change.

use serde_json::json;

use crate::harness::{Lab, hash};

const PARTITIONED: &str = "create table t (id int primary key, ssn text, note text) partition by list (id);
    create table t_1 partition of t for values in (1, 2); insert into t values (2, 'canary', 'n')";
const KEEPS_MEMO: &str =
    "[[rules]]\ntables = ['public.*']\nkeep = ['id', 'note', 'memo', 'since']\noptional = true
    mask = [{ columns = ['ssn'], with = 'hash' }]";

/// Runs after each step. The rows of `t` are all filtered out, and `held` ends up with them.
fn assert_held(schema: &str, steps: &[&str], held: &str) {
    let lab = Lab::start(schema);
    lab.set("source.tables", vec!["public.*"]);
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['*', 'id', 'ssn', 'note']\noptional = true
         [[rules]]\ntables = ['public.t']\noptional = true\nwhere = 'id != 2'",
    );
    lab.catch_up();
    let runs = steps.iter().map(|step| {
        lab.sql(step);
        lab.try_catch_up()
    });
    runs.collect::<Vec<_>>()
        .pop()
        .unwrap()
        .says(&format!("public.{held} is left out: its rows were protected"));
    lab.assert_nowhere("canary");
}

#[test]
fn a_partition_takes_its_where_to_a_new_root() {
    let step = "create table archive (like t including all) partition by list (id); alter table t detach partition t_1;
                alter table archive attach partition t_1 for values in (1, 2)";
    assert_held(PARTITIONED, &[step], "archive");
}

#[test]
fn a_partition_of_a_root_that_is_held_back_is_held_back_too() {
    assert_held(PARTITIONED, &["alter table t rename to old", "alter table old detach partition t_1"], "t_1");
}

#[test]
fn a_table_does_not_lose_its_where_in_a_schema_that_is_not_selected() {
    let schema =
        "create schema x; create table t (id int primary key, ssn text); insert into t values (2, 'canary');
                  create table other (id int primary key)";
    let steps =
        ["alter table t set schema x", "alter table x.t rename to u; alter table x.u set schema public"];
    assert_held(schema, &steps, "u");
}

/// Each partition is detached and altered before walmask looks. `{p}` stands for it, and `{t}` for its root.
#[test]
fn a_hidden_column_stays_hidden_in_a_detached_partition_whatever_its_order_and_names() {
    const SWAP: &str = "alter table {p} rename ssn to x; alter table {p} rename note to ssn; alter table {p} rename x to note";
    let orders = ["ssn text, note text", "note text, ssn text", "old int, note text, ssn text"];
    // With the names that the hidden and the kept column end up with.
    let steps = [
        ("alter table {p} add since date", "ssn", Some("note")),
        ("alter table {p} rename ssn to memo", "memo", Some("note")),
        (SWAP, "note", None),
        ("alter table {p} drop note; alter table {p} rename ssn to note", "note", None),
        ("alter table {p} rename ssn to memo; alter table {p} add ssn text", "memo", Some("note")),
        (
            "alter table {p} rename ssn to memo; alter table {p} alter memo type varchar(70)",
            "memo",
            Some("note"),
        ),
        ("alter table {p} rename note to memo; alter table {p} rename ssn to note", "note", Some("memo")),
        (
            "alter table {p} rename ssn to memo; alter table {t} drop ssn; alter table {t} add memo text",
            "memo",
            Some("note"),
        ),
    ];
    let cases: Vec<_> = orders.iter().flat_map(|order| steps.map(|step| (order, step))).enumerate().collect();
    let for_each = |sql: &dyn Fn(&str, &str) -> String| {
        let one = |(n, (order, (step, ..))): &(usize, (&&str, (&str, _, _)))| {
            sql(order, step).replace("{p}", &format!("p{n}")).replace("{t}", &format!("t{n}")) + ";"
        };
        cases.iter().map(one).collect::<String>()
    };
    let lab = Lab::start(&for_each(&|order, _| {
        format!(
            "create table {{t}} (id int primary key, ssn text, note text) partition by list (id);
             create table {{p}} (id int primary key, {order}); alter table {{p}} drop if exists old;
             alter table {{t}} attach partition {{p}} default; insert into {{t}} values (2, 'canary', 'n')"
        )
    }));
    lab.rules(KEEPS_MEMO);
    lab.catch_up();
    lab.sql(&for_each(&|_, step| format!("alter table {{t}} detach partition {{p}}; {step}")));
    lab.catch_up();

    for (n, (order, (step, hidden, kept))) in cases {
        let row = &lab.replay(&format!("p{n}"), "id")["2"];
        assert_eq!(row[hidden], hash("canary"), "{order}: {step}");
        kept.inspect(|kept| assert_eq!(row[kept], "n", "{order}: {step}"));
    }
    lab.assert_nowhere("canary");
}

#[test]
fn a_hidden_column_stays_hidden_in_a_subtree_under_a_new_root_and_in_a_table_that_comes_back() {
    let lab = Lab::start(
        "create table t (id int primary key, ssn text, note text) partition by list (id);
         create table middle (note text, ssn text, id int primary key) partition by list (id);
         create table low (ssn text, id int primary key, note text); alter table middle attach partition low default;
         alter table t attach partition middle for values in (1); insert into t values (1, 'canary', 'n');
         create table plain (like t including all); insert into plain values (2, 'canary', 'n');
         create table back (id int primary key, memo text, note text)",
    );
    lab.rules(KEEPS_MEMO);
    lab.catch_up();
    lab.sql("alter table back rename memo to ssn; alter table t attach partition back for values in (3)");
    lab.catch_up();
    lab.sql(
        "insert into t values (3, 'canary', 'n');
         alter table t rename ssn to memo; alter table t detach partition middle; alter table t detach partition back;
         create table root (note text, memo text, id int primary key) partition by list (id);
         alter table plain rename ssn to memo; alter table root attach partition plain default",
    );
    lab.catch_up();

    for (table, id) in [("middle", 1), ("root", 2), ("back", 3)] {
        let row = &lab.replay(table, "id")[&id.to_string()];
        assert_eq!(*row, json!({"id": id, "memo": hash("canary"), "note": "n"}), "{table}");
    }
    lab.assert_nowhere("canary");
}

#[test]
fn a_detached_partition_s_column_that_is_filled_from_a_hidden_one_is_withheld() {
    for step in ["alter note type text using ssn", "add memo text; update t_1 set memo = ssn"] {
        let lab = Lab::start(PARTITIONED);
        lab.rules(KEEPS_MEMO);
        lab.catch_up();
        lab.sql(&format!("alter table t detach partition t_1; alter table t_1 {step}"));
        lab.try_catch_up().says("is withheld");
        lab.assert_nowhere("canary");
    }
}

#[test]
fn an_inherited_mask_does_not_blind_the_table_s_own() {
    let lab = Lab::start(
        "create table p (id int primary key, note text); create table k (like p including all);
         insert into k values (1, 'mail canary@example.org')",
    );
    lab.rules(
        "[[rules]]\ntables = ['public.p']\nkeep = ['id']
         mask = [{ columns = ['note'], with = 'regex', options = { pattern = '@.+', replace = '' } }]
         [[rules]]\ntables = ['public.k']\nkeep = ['id']\nmask = [{ columns = ['note'], with = 'scrub' }]",
    );
    lab.catch_up();
    lab.sql("alter table k inherit p");
    lab.try_catch_up().says("rules-changed");
    lab.assert_nowhere("canary");
}

#[test]
fn a_hidden_column_that_is_renamed_to_fit_another_root_stays_in() {
    let root = "create table n (id int primary key, memo text, note text) partition by list (id)";
    let attach = "alter table t detach partition t_1; alter table t_1 rename ssn to memo; alter table n attach partition t_1 default";
    let (narrow, widen) = (root.replace("memo text, ", ""), format!("alter table n add memo text; {attach}"));
    let readd = [
        "alter table t drop ssn; alter table t detach partition t_1",
        "alter table t attach partition t_1 default",
        "alter table t add ssn text default 'canary'",
    ];
    for steps in
        [&[root, attach][..], &[&narrow, &widen], &[&readd[..], &[&format!("{root}; {attach}")]].concat()]
    {
        let lab = Lab::start(PARTITIONED);
        lab.rules(KEEPS_MEMO);
        lab.catch_up();
        for step in steps {
            lab.sql(step);
            lab.try_catch_up();
        }
        lab.assert_nowhere("canary");
        assert_eq!(lab.replay("n", "id")["2"]["note"], "n");
    }
}
