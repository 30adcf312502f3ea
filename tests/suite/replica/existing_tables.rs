//! Tables that someone else made are used as they are.

use super::{USERS, after_each, assert_users, resync, users};
use crate::harness::{Lab, hash_sql};

#[test]
fn columns_are_matched_by_name_and_the_target_s_own_keep_their_values() {
    let lab = users();
    let replica = lab.replica(
        "create table users (seen boolean not null default false, email varchar(64), id bigint primary key)",
    );
    lab.catch_up();
    replica.sql("update users set seen = true");
    lab.sql("update users set email = 'b'; update users set id = 3; insert into users values (2, 'c')");
    lab.catch_up();

    replica.assert_masked("users", &format!("id = 3, {}, id", hash_sql("email")));
    assert_eq!(replica.value("select count(*) from pg_indexes where tablename = 'users'"), "1");
}

#[test]
fn a_table_with_rows_is_refused_until_a_resync_says_to_replace_them() {
    let lab = users();
    let replica = lab.replica(&format!("{USERS}; insert into users values (7, 'theirs')"));

    lab.assert_refused("target-not-empty").says("public.users").says("resync");
    assert_eq!(replica.values("select email from users"), ["theirs"]);

    resync(&lab, "public.users");
    after_each(&lab, &["insert into users values (7, 'b')"], || assert_users(&replica));
}

#[test]
fn a_resync_of_one_table_does_not_give_leave_to_replace_another() {
    let both = format!("{USERS}; create table notes (id int primary key)");
    let lab = Lab::start(&both);
    let replica = lab.replica(&format!("{both}; insert into users values (7); insert into notes values (7)"));

    resync(&lab, "public.notes");
    lab.try_catch_up().refused("target-not-empty").says("public.users");
    assert_eq!(replica.values("select id from users"), ["7"]);
}

#[test]
fn a_later_table_does_not_replace_rows_that_the_target_has() {
    let lab = users();
    lab.set("masking.unlisted", "keep");
    let replica = lab.replica("create table notes (id int primary key); insert into notes values (7)");
    lab.catch_up();
    lab.sql("create table notes (id int primary key); insert into notes values (1)");

    lab.try_catch_up().says("target-not-empty");
    assert_eq!(replica.values("select id from notes"), ["7"]);

    resync(&lab, "public.notes");
    lab.catch_up();
    replica.assert_equal("notes");
}

#[test]
fn a_resync_keeps_the_views_and_grants_on_a_table() {
    let lab = users();
    let replica = lab.replica("");
    lab.catch_up();
    replica.sql("create view report as table users; grant select on users to public; delete from users");

    resync(&lab, "users");
    lab.catch_up();
    assert_eq!(replica.values("select id from report"), ["1"]);
    assert_eq!(replica.value("select has_table_privilege('public', 'users', 'select')"), "t");
}

#[test]
fn a_partitioned_target_takes_rows_that_move_between_its_partitions() {
    for identity in ["default", "full"] {
        let lab = users();
        lab.sql(&format!(
            "alter table users replica identity {identity}; insert into users values (11, 'b')"
        ));
        let key = if identity == "full" { "" } else { "primary key" };
        let replica = lab.replica(&format!(
            "create table users (id int {key}, email text) partition by range (id);
             create table low partition of users for values from (0) to (10);
             create table high partition of users default"
        ));
        let steps =
            ["update users set id = 12 where id = 1", "delete from users where id = 11", "truncate users"];
        after_each(&lab, &steps, || assert_users(&replica));
    }
}

#[test]
fn the_target_s_triggers_do_not_fire_for_a_superuser() {
    let lab = users();
    let replica = lab.replica(&format!(
        "{USERS}; create function refuse() returns trigger language plpgsql as 'begin raise ''fired''; end';
         create trigger refuse before insert or update or delete on users for each row execute function refuse()"
    ));
    let step = "insert into users values (2); update users set email = 'b'; delete from users where id = 1";
    after_each(&lab, &[step], || assert_users(&replica));
}

#[test]
fn a_role_that_may_only_write_rows_can_fill_existing_tables() {
    let lab = users();
    let replica = lab.replica(USERS);
    replica.sql(&format!("grant select, insert, update, delete on users to {}", replica.without_superuser()));
    let steps =
        ["insert into users values (2); update users set email = 'b'; delete from users where id = 1"];
    after_each(&lab, &steps, || assert_users(&replica));
    resync(&lab, "users");
    after_each(&lab, &["truncate users"], || assert_users(&replica));
}

#[test]
fn a_target_s_settings_do_not_change_what_is_stored() {
    let lab = Lab::start(
        "create table t (day date, at timestamptz, span interval, words text[], f float8, bytes bytea, page xml);
         alter table t replica identity full",
    );
    let insert = r"insert into t values ('2024-02-01', '2024-02-01 12:00Z', '-1 day +2 hours', '{NULL,a\\b}',
                                         0.30000000000000004, '\x00ff', 'text <b/>')";
    lab.sql(insert);
    let replica = lab.replica("");
    replica.set_hostile_defaults();
    after_each(&lab, &[&format!("update t set f = f * 3; {insert}")], || replica.assert_equal("t"));
}
