//! The target follows the source's schema, or waits for its owner.

use super::{USERS, after_each, assert_users, resync, type_of, under_both_roles, users};
use crate::harness::{Lab, hash_sql};

const MOODS: &str = "create type mood as enum ('calm', 'cross'); create domain feeling as mood;
                     create table t (id int primary key, now feeling, before mood[])";
const LABELS: &str = "select enum_range(null::mood)";

#[test]
fn a_column_with_a_rule_is_added_between_the_rows_of_one_transaction() {
    under_both_roles(USERS, |lab, replica| {
        lab.mask("users.*_no", "hash");
        let running = replica.follow();
        lab.sql(
            "insert into users values (1, 'a'); alter table users add tax_no varchar(9);
             insert into users values (2, 'b', 'canary'); update users set tax_no = 'canary1' where id = 1",
        );
        running.wait_until("the rows", || replica.sql("table users").len() == 2);
        replica.assert_masked("users", &format!("id, email, {}", hash_sql("tax_no")));
        lab.assert_nowhere("canary");
    });
}

#[test]
fn a_column_without_a_rule_never_reaches_the_target() {
    let lab = users();
    let replica = lab.replica("");
    let running = replica.follow();
    lab.sql("insert into users values (2, 'b'); alter table users add tax_no text; insert into users values (3, 'c', 'canary')");
    running.wait_until("the rows", || replica.sql("table users").len() == 3);
    running.stop();
    assert_eq!(replica.value("select count(to_jsonb(users) ->> 'tax_no') from users"), "0");

    lab.mask("users.tax_no", "hash");
    lab.catch_up();
    replica.assert_masked("users", &format!("id, {}, {}", hash_sql("email"), hash_sql("tax_no")));
}

#[test]
fn a_column_that_comes_with_a_default_and_a_new_type_is_filled() {
    let lab = users();
    lab.set("masking.unlisted", "keep");
    let replica = lab.replica("");
    lab.catch_up();
    lab.sql(
        "create type plan as enum ('free'); alter table users add plan plan not null default 'free';
         insert into users values (2, 'b')",
    );
    lab.catch_up();
    replica.assert_masked("users", &format!("id, {}, plan", hash_sql("email")));
}

#[test]
fn types_are_widened_before_the_values_that_need_it() {
    let lab = Lab::start(
        "create table t (id int primary key, code varchar(2), price numeric(4, 2), name varchar(1));
         insert into t values (1, 'ab', 1.5, 'a')",
    );
    let replica = lab.replica("");
    let step = "insert into t values (2, 'cd', 2.5, 'b');
        alter table t alter id type bigint, alter code type varchar(9), alter price type numeric(9, 2), alter name type text;
        insert into t values (5000000000, 'abcdefghi', 1234567.89, 'long'); update t set code = 'wider' where id = 2";
    after_each(&lab, &[step], || replica.assert_equal("t"));
    for column in ["id", "code", "price", "name"] {
        assert_eq!(type_of(&replica, "t", column), type_of(&lab, "t", column));
    }
}

#[test]
fn a_dropped_not_null_lets_nulls_in() {
    let lab = Lab::start("create table t (id int primary key, n int not null); insert into t values (1, 1)");
    let replica = lab.replica("");
    after_each(&lab, &["alter table t alter n drop not null; insert into t values (2, null)"], || {
        replica.assert_equal("t");
    });
}

#[test]
fn kept_columns_are_renamed_and_dropped_as_in_the_source() {
    let lab = Lab::start(
        "create table t (id int primary key, note text not null, old int not null); insert into t values (1, 'a', 1)",
    );
    lab.set("masking.unlisted", "keep");
    let replica = lab.replica("");
    let steps = [
        "insert into t values (2, 'b', 2); alter table t rename note to remark; insert into t values (3, 'c', 3)",
        "insert into t values (4, 'd', 4); alter table t drop old; insert into t values (5, 'e')",
        "alter table t rename id to key; update t set key = 6 where key = 1",
    ];
    after_each(&lab, &steps, || replica.assert_equal("t"));
    replica.assert_rows("select key, remark from t", "select key, remark from t");
}

#[test]
fn a_dropped_column_takes_what_is_generated_from_it_along() {
    let lab = Lab::start(
        "create table t (id int primary key, n int, doubled int generated always as (n * 2) stored);
         insert into t values (1, 1)",
    );
    let replica = lab.replica("");
    after_each(&lab, &["alter table t drop n cascade; insert into t values (2)"], || {
        replica.assert_equal("t")
    });
}

#[test]
fn a_changed_mask_and_a_resync_leave_no_old_value_behind() {
    let lab = Lab::start(
        "create table t (id int primary key, ssn varchar(11) default 'canary' check (length(ssn) < 12), note text);
         insert into t values (1, 'canary', 'canary')",
    );
    let replica = lab.replica("");
    lab.catch_up();
    lab.rules("[[rules]]\ntables = ['public.t']\nkeep = ['id']\nomit = ['note']");
    lab.mask("t.ssn", "hash");
    resync(&lab, "t");
    lab.catch_up();

    replica.assert_rows("select id, ssn from t", &format!("select id, {} from t", hash_sql("ssn")));
    let traces = "select t::text from t union all select pg_get_expr(adbin, adrelid) from pg_attrdef";
    assert!(!replica.values(traces).concat().contains("canary"));
}

#[test]
fn someone_else_s_table_is_waited_for_with_the_statement_to_run() {
    for migration in [
        "alter table t add note text; insert into t values (2, 'b', 'new')",
        "alter table t alter code type varchar(9); insert into t values (2, 'abcdefghi')",
    ] {
        let schema = "create table t (id int primary key, code varchar(2))";
        let lab = Lab::start(schema);
        lab.set("masking.unlisted", "keep");
        let replica = lab.replica(schema);
        let running = replica.follow();
        lab.sql(&format!("insert into t values (1, 'a'); {migration}"));

        let statement = running.wait_for("the statement", || {
            let log = running.log();
            let (_, rest) = log.split_once("[target-schema]")?;
            Some(rest[rest.find("ALTER TABLE")?..].split_once(';')?.0.to_owned())
        });
        assert!(replica.sql("table t").is_empty());
        running.wait_until("/readyz to say so", || running.get("/readyz").status == 503);

        replica.sql(&statement);
        running.wait_until("the rows", || !replica.sql("table t").is_empty());
        replica.assert_equal("t");
    }
}

#[test]
fn a_migration_while_walmask_is_down_is_waited_for_too() {
    let lab = users();
    let replica = lab.replica(USERS);
    lab.catch_up();
    lab.sql("alter table users add phone text; insert into users values (2, 'b', 'c')");
    lab.mask("users.phone", "hash");

    let running = lab.launch(&mut lab.command(&["run", "--until-caught-up"]));
    running.wait_for_log("[target-schema]");
    replica.sql("alter table users add phone text");
    running.wait().succeeded();
    replica.assert_masked("users", &format!("id, {}, {}", hash_sql("email"), hash_sql("phone")));
}

#[test]
fn new_enum_labels_arrive_in_their_place_before_the_rows_that_use_them() {
    under_both_roles(MOODS, |lab, replica| {
        let running = replica.follow();
        lab.sql("insert into t values (1, 'calm')");
        running.wait_until("the first row", || replica.sql("table t").len() == 1);

        // Postgres sends no new description of the table for these.
        lab.sql(
            "alter type mood add value 'wary' before 'cross'; alter type mood add value 'glad' before 'calm'",
        );
        lab.sql("insert into t values (2, 'calm'); insert into t values (3, 'wary')");
        running.wait_until("the new label", || replica.sql("table t").len() == 3);
        running.stop();

        lab.sql("alter type mood add value 'it''s late'");
        after_each(lab, &["update t set before = '{glad,\"it''s late\"}'"], || replica.assert_equal("t"));
        replica.assert_rows(LABELS, LABELS);
    });
}

#[test]
fn a_renamed_enum_label_reaches_the_old_rows() {
    let lab = Lab::start(&format!("{MOODS}; insert into t values (1, 'cross')"));
    let replica = lab.replica("");
    lab.catch_up();
    lab.sql("insert into t values (2, 'cross')");
    lab.sql("alter type mood rename value 'cross' to 'angry'; insert into t values (3, 'angry')");

    after_each(&lab, &[], || replica.assert_equal("t"));
}

#[test]
fn a_table_that_is_renamed_over_a_delivered_one_replaces_its_rows() {
    let lab = users();
    let replica = lab.replica("");
    lab.catch_up();
    lab.sql(
        "create table staging (like users including all); insert into staging values (2, 'b');
         drop table users; alter table staging rename to users",
    );
    lab.walmask(&["run", "--until-caught-up", "--accept-change"]).succeeded();
    after_each(&lab, &["update users set email = 'c'"], || assert_users(&replica));
}

#[test]
fn a_table_that_is_dropped_from_the_target_is_made_again_by_a_resync() {
    let lab = users();
    let replica = lab.replica("");
    lab.catch_up();
    replica.sql("drop table users");
    resync(&lab, "users");
    after_each(&lab, &["insert into users values (2, 'b')"], || assert_users(&replica));
}

#[test]
fn a_change_of_replica_identity_is_followed() {
    let lab = Lab::start(
        "create table t (id int primary key, code int not null unique, n int); insert into t values (1, 1, 0), (2, 2, 0)",
    );
    let replica = lab.replica("");
    let step = "update t set n = 1; alter table t replica identity using index t_code_key; update t set id = id + 10;
                alter table t replica identity full; update t set code = code + 10; delete from t where id = 11";
    after_each(&lab, &[step], || replica.assert_equal("t"));
}
