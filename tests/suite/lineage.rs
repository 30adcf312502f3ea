//! Rows and columns that reach a new name in several steps, or in one with another change.

use crate::harness::Lab;

const PARTITIONED: &str = "create table t (id int primary key, ssn text, note text) partition by list (id);
    create table t_1 partition of t for values in (1, 2); insert into t values (2, 'canary', 'n')";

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

#[test]
fn a_hidden_column_that_is_renamed_as_its_partition_is_detached_stays_in() {
    for step in [
        "alter table t rename ssn to memo; alter table t detach partition t_1",
        "alter table t detach partition t_1; alter table t_1 rename ssn to x; alter table t_1 rename note to ssn;
         alter table t_1 rename x to note",
        "alter table t detach partition t_1; alter table t_1 rename ssn to memo; alter table t_1 alter memo type varchar(50);
         alter table t_1 add ssn text",
        "alter table t detach partition t_1; alter table t_1 rename ssn to memo; alter table t_1 alter memo type varchar(50);
         alter table t_1 rename note to ssn",
    ] {
        let lab = Lab::start(PARTITIONED);
        lab.rules(
            "[[rules]]\ntables = ['public.*']\nkeep = ['id', 'note', 'memo']\noptional = true
             mask = [{ columns = ['ssn'], with = 'hash' }]",
        );
        lab.catch_up();
        lab.sql(step);
        lab.try_catch_up().says("public.t_1.").says("hidden as public.t.ssn");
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
fn a_detached_partition_s_column_in_a_hidden_one_s_place_leaves_on_the_operator_s_word() {
    let lab = Lab::start(
        "create table t (id int primary key, ssn text, note text) partition by list (id);
         create table t_1 (id int primary key, note text, ssn text); alter table t attach partition t_1 for values in (2);
         insert into t values (2, 'canary', 'n')",
    );
    lab.rules(
        "[[rules]]\ntables = ['public.t', 'public.t_1']\nkeep = ['id', 'note', 'since']\noptional = true
         mask = [{ columns = ['ssn'], with = 'hash' }]",
    );
    lab.catch_up();
    lab.sql("alter table t detach partition t_1; alter table t_1 add since date");
    lab.try_catch_up().says("t_1.note is withheld").never_says("t_1.since");
    lab.walmask(&["run", "--until-caught-up", "--accept-change"]).succeeded();
    assert_eq!(lab.replay("t_1", "id")["2"]["note"], "n");
    lab.assert_nowhere("canary");
}

#[test]
fn neither_an_old_drop_nor_a_swap_of_kept_names_holds_a_detached_partition_back() {
    let lab = Lab::start(
        "create table t (id int primary key, n int, ssn text, note text) partition by list (id);
         create table t_1 (old int, like t including all); alter table t_1 drop old; alter table t attach partition t_1 for values in (2);
         insert into t values (2, 1, 'canary', 'n')",
    );
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['id', 'n', 'note']\nmask = [{ columns = ['ssn'], with = 'hash' }]",
    );
    lab.catch_up();
    lab.sql("alter table t rename n to x; alter table t rename note to n; alter table t rename x to note; alter table t detach partition t_1");
    lab.catch_up();
    assert_eq!(lab.replay("t_1", "id")["2"]["n"], "n");
    lab.assert_nowhere("canary");
}

#[test]
fn a_partition_with_an_order_of_its_own_lets_no_renamed_column_out() {
    for renames in [
        "alter table t_1 rename ssn to memo; alter table t_1 rename note to ssn",
        "alter table t_1 drop note; alter table t_1 rename ssn to note",
        "alter table t_1 rename ssn to memo; alter table t drop ssn; alter table t add memo text",
    ] {
        let order =
            if renames.contains("t drop ssn") { "note text, ssn text" } else { "ssn text, note text" };
        let lab = Lab::start(&format!(
            "create table t (id int primary key, note text, ssn text) partition by list (id);
             create table t_1 (id int primary key, {order}); alter table t attach partition t_1 for values in (2);
             insert into t values (2, 'n', 'canary')"
        ));
        lab.rules(
            "[[rules]]\ntables = ['public.*']\nkeep = ['id', 'note', 'memo']\noptional = true
             mask = [{ columns = ['ssn'], with = 'hash' }]",
        );
        lab.catch_up();
        lab.sql(&format!("alter table t detach partition t_1; {renames}"));
        lab.try_catch_up().says("hidden as public.t.ssn");
        lab.assert_nowhere("canary");
    }
}
