//! Each kind of change reaches the right row of the target, or none.

use super::{after_each, assert_users, type_of, under_both_roles, users};
use crate::harness::{Lab, hash_sql};

/// About 1 MB that does not compress, so that Postgres stores it out of line.
const LONG: &str = "(select string_agg(md5(n::text), '') from generate_series(1, 32000) n)";

#[test]
fn inserts_updates_and_deletes_arrive_masked() {
    let lab = users();
    let replica = lab.replica("");
    let steps = [
        "insert into users values (2, 'canary-alan'), (3, null), (4, '')",
        "update users set email = 'canary-new' where id in (1, 3); delete from users where id = 2",
    ];
    after_each(&lab, &steps, || assert_users(&replica));
    lab.assert_nowhere("canary");
}

#[test]
fn a_masked_key_finds_its_row_through_updates_and_a_delete() {
    let lab = Lab::start(
        "create table users (email text primary key, visits int); insert into users values ('a', 0), ('b', 0)",
    );
    lab.mask("users.email", "hash");
    let replica = lab.replica("");
    let steps = [
        "update users set visits = 1 where email = 'a'; update users set email = 'c' where email = 'b'",
        "update users set email = 'b', visits = 2 where email = 'a'; delete from users where email = 'c'",
    ];
    after_each(&lab, &steps, || replica.assert_masked("users", &format!("{}, visits", hash_sql("email"))));
}

#[test]
fn many_changes_to_one_key_in_a_batch_keep_their_order() {
    let schema = "create table t (id int primary key, n int); insert into t values (1, 0), (2, 0), (3, 0)";
    under_both_roles(schema, |lab, replica| {
        let steps = [
            "update t set n = 1; update t set n = n * 10; delete from t where id = 1; insert into t values (1, 7)",
            "insert into t values (4, 0); update t set n = 4 where id = 4; update t set id = 5 where id = 4;
             insert into t values (4, 1); delete from t where id = 5; insert into t values (6, 0); delete from t where id = 6",
            "update t set id = 0 where id = 1; update t set id = 1 where id = 2; update t set id = 2 where id = 0",
            "update t set id = id - 1 where id = 1; update t set id = id - 1 where id = 2; update t set id = id - 1 where id = 3",
        ];
        after_each(lab, &steps, || replica.assert_equal("t"));
    });
}

#[test]
fn an_identity_index_finds_the_row_while_the_primary_key_changes() {
    let lab = Lab::start(
        "create table t (id int primary key, region text not null, code text not null, n int);
         create unique index t_code on t (code, region); alter table t replica identity using index t_code;
         insert into t values (1, 'eu', 'a', 0), (2, 'us', 'a', 0), (3, 'eu', 'b', 0)",
    );
    lab.mask("t.code", "hash");
    let replica = lab.replica("");
    let steps = [
        "update t set id = 9 where id = 1; update t set id = 1, n = 1 where id = 2",
        "update t set code = 'c' where id = 9; delete from t where id = 3",
    ];
    after_each(&lab, &steps, || replica.assert_masked("t", &format!("id, region, {}, n", hash_sql("code"))));
}

#[test]
fn a_table_of_key_columns_only_takes_updates_that_change_nothing() {
    let lab =
        Lab::start("create table t (a int, b int, primary key (a, b)); insert into t values (1, 1), (1, 2)");
    let replica = lab.replica("");
    let steps = [
        "update t set a = a",
        "update t set b = 3 where b = 2; update t set b = b; delete from t where b = 1",
    ];
    after_each(&lab, &steps, || replica.assert_equal("t"));
}

#[test]
fn without_a_key_exactly_one_of_equal_rows_changes() {
    let lab = Lab::start(
        "create table t (who text, n int, doc json, at point, page xml); alter table t replica identity full;
         insert into t select 'a', null, '{\"k\":  1}', '(1,2)', '<p/>' from generate_series(1, 5);
         insert into t select null, null, null, null, null from generate_series(1, 3)",
    );
    lab.mask("t.who", "hash");
    let replica = lab.replica("");
    let some =
        |filter: &str, count: usize| format!("ctid in (select ctid from t where {filter} limit {count})");
    let steps = [
        format!("update t set n = 1 where {}", some("who = 'a'", 1)),
        format!("delete from t where {}", some("who = 'a' and n is null", 2)),
        format!("update t set at = '(3,4)' where {}; update t set n = n", some("who is null", 2)),
        format!("insert into t table t; delete from t where {}", some("at is null", 1)),
    ];
    let masked = format!("{}, n, doc, at, page", hash_sql("who"));
    after_each(&lab, &steps.each_ref().map(String::as_str), || replica.assert_masked("t", &masked));
}

#[test]
fn without_a_key_values_that_are_equal_but_written_differently_are_told_apart() {
    let lab = Lab::start(
        "create extension citext;
         create table t (n numeric, f float8, span interval, word citext, area box);
         alter table t replica identity full;
         insert into t values (1.0), (1.00); insert into t (f) values (0), ('-0');
         insert into t (span) values ('1 day'), ('24 hours'); insert into t (word) values ('a'), ('A');
         insert into t (area) values ('(2,2),(0,0)'), ('(4,1),(0,0)')",
    );
    let replica = lab.replica("");
    let delete = "delete from t where n::text = '1.00' or f::text = '-0' or span::text = '24:00:00'
                  or word::text = 'A' or area::text like '(4%'";
    after_each(&lab, &[delete], || replica.assert_equal("t"));
}

#[test]
fn a_full_identity_works_with_omitted_and_colliding_columns() {
    for key in ["primary key", ""] {
        let lab = Lab::start(&format!(
            "create table t (id int {key}, name text, secret text); alter table t replica identity full;
             insert into t values (1, 'a', 'x'), (2, 'b', 'y'), (3, 'c', 'z')"
        ));
        lab.rules("[[rules]]\ntables = ['public.t']\nkeep = ['id']\nomit = ['secret']");
        lab.mask("t.name", "redact");
        let replica = lab.replica("");
        let step = "update t set secret = 'w'; update t set id = 4, name = 'd' where id = 1; delete from t where id = 2";
        after_each(&lab, &[step], || {
            replica.assert_rows("select id, name from t", "select id, '***MASKED***' from t");
        });
    }
}

#[test]
fn an_unchanged_long_value_keeps_its_masked_form_with_or_without_a_key_change() {
    for identity in ["default", "full"] {
        let lab = Lab::start(&format!(
            "create table t (id int primary key, n int, secret text, kept text);
             alter table t replica identity {identity}; insert into t values (1, 0, {LONG}, {LONG})"
        ));
        lab.mask("t.secret", "hash");
        let replica = lab.replica("");
        let in_one_batch = format!(
            "insert into t values (3, 0, {LONG} || 'a', {LONG} || 'b'); update t set n = 2; update t set id = id + 10;
             update t set secret = 'short' where id = 12; update t set kept = null where id = 13; update t set n = 3"
        );
        after_each(&lab, &["update t set n = 1", "update t set id = 2", &in_one_batch], || {
            let masked = format!("select id, n, {}, md5(kept) from t", hash_sql("secret"));
            replica.assert_rows("select id, n, secret, md5(kept) from t", &masked);
        });
    }
}

#[test]
fn a_key_that_is_itself_stored_out_of_line_finds_its_row() {
    let lab = Lab::start(
        "create table t (id text primary key, n int); alter table t alter id set storage external;
         insert into t select string_agg(md5(n::text), ''), 0 from generate_series(1, 75) n",
    );
    lab.mask("t.id", "hash");
    let replica = lab.replica("");
    after_each(&lab, &["update t set n = 1", "delete from t"], || {
        replica.assert_masked("t", &format!("{}, n", hash_sql("id")));
    });
}

#[test]
fn partitions_get_their_rows_whatever_their_column_order() {
    let lab = Lab::start(
        "create table t (id int primary key, email text) partition by range (id);
         create table t_low partition of t for values from (0) to (10);
         create table t_high (email text, id int primary key);
         alter table t attach partition t_high for values from (10) to (20);
         create index on t (email); insert into t values (1, 'a'), (11, 'b')",
    );
    lab.mask("t.email", "hash");
    let replica = lab.replica("");
    let steps = [
        "update t set id = 12 where id = 1",
        "create table t_rest partition of t default; insert into t values (21, 'c'); update t set id = 22 where id = 11",
    ];
    after_each(&lab, &steps, || replica.assert_masked("t", &format!("id, {}", hash_sql("email"))));

    let tables = "select relname || relkind::text from pg_class
                  where relnamespace = 'public'::regnamespace and relkind in ('r', 'p') order by 1";
    assert_eq!(replica.values(tables), ["t_highr", "t_lowr", "t_restr", "tp"]);
    replica.assert_rows("select id from t_high", "select id from t_high");
    assert_eq!(replica.value("select count(*) from pg_indexes where tablename = 't'"), "2");
}

#[test]
fn a_table_and_its_inheritance_child_keep_their_own_rows() {
    let lab = Lab::start(
        "create table parent (id int primary key, n int); create table child (primary key (id)) inherits (parent);
         insert into parent values (1, 0); insert into child values (1, 0), (2, 0)",
    );
    let replica = lab.replica("");
    let steps = ["update only parent set n = 1; delete from child where id = 2", "truncate only parent"];
    after_each(&lab, &steps, || {
        replica.assert_equal("only parent");
        replica.assert_equal("child");
    });
}

#[test]
fn a_truncate_of_joined_tables_is_applied_in_its_place() {
    let schema =
        "create table a (id int primary key); create table b (id int primary key, a int references a);
                  create table c (id int primary key); insert into c values (1);
                  insert into a values (1); insert into b values (1, 1)";
    under_both_roles(schema, |lab, replica| {
        let steps = [
            "insert into a values (2); insert into b values (2, 2); truncate a, b cascade;
             insert into a values (1), (3); insert into b values (1, 3)",
            "truncate b; insert into b values (5, 1); truncate a cascade; insert into a values (4); truncate b",
        ];
        after_each(lab, &steps, || ["a", "b", "c"].into_iter().for_each(|table| replica.assert_equal(table)));
    });
}

#[test]
fn rows_that_enter_and_leave_a_where_are_inserted_and_deleted() {
    let lab = Lab::start(
        "create table t (id int primary key, tenant text); alter table t replica identity full;
         insert into t values (1, 'internal'), (2, 'acme')",
    );
    lab.rules("[[rules]]\ntables = ['public.t']\nkeep = ['*']\nwhere = \"tenant != 'internal'\"");
    let replica = lab.replica("");
    let swap = "update t set tenant = case tenant when 'acme' then 'internal' else 'acme' end";
    after_each(&lab, &[swap, "delete from t"], || {
        replica.assert_rows("table t", "select * from t where tenant = 'acme'");
    });
}

#[test]
fn a_generated_column_is_computed_from_the_masked_value() {
    let lab = Lab::start(
        "create table t (id int primary key, search text generated always as (upper(email)) stored, email text);
         alter table t replica identity full; insert into t (id, email) values (1, 'a')",
    );
    lab.mask("t.email", "hash");
    let replica = lab.replica("");
    let masked = format!("id, upper({0}), {0}", hash_sql("email"));
    let step = "insert into t (id, email) values (2, 'b'); update t set email = 'c' where id = 1";
    after_each(&lab, &[step], || replica.assert_masked("t", &masked));
}

#[test]
fn only_what_committed_arrives() {
    let lab = users();
    let replica = lab.replica("");
    let step =
        "begin; insert into users values (2, 'b'); savepoint s; delete from users; rollback to s; commit;
                begin; truncate users; rollback";
    after_each(&lab, &[step], || assert_users(&replica));
}

#[test]
fn a_number_that_is_hashed_is_a_text_key_at_both_ends_of_a_join() {
    let schema = "create table a (id serial primary key);
                  create table b (id int primary key, a_id int references a);
                  insert into a values (1), (2); insert into b values (1, 1)";
    under_both_roles(schema, |lab, replica| {
        lab.mask("a.id", "hash");
        lab.mask("b.a_id", "hash");
        let step = "update b set a_id = 2; update a set id = 3 where id = 1";
        after_each(lab, &[step], || {
            replica.assert_masked("a", &hash_sql("id::text"));
            replica.assert_masked("b", &format!("id, {}", hash_sql("a_id::text")));
        });
        assert_eq!([type_of(replica, "a", "id"), type_of(replica, "b", "a_id")], ["text", "text"]);
        super::assert_violates(replica, "insert into b values (2, 'nobody')", "b_a_id_fkey");
    });
}
