//! Rows that are deleted, or leave `where`, between incremental copies.

use super::copy;
use super::incremental::{assert_copies, go_by, logs};
use crate::harness::{Lab, hash_sql};

const CONSENTING: &str = "
    [[rules]]
    tables = ['public.logs']
    where = 'consent'
    keep = ['id', 'name']
    omit = ['consent']";

fn consents() -> Lab {
    let lab = Lab::start(
        "create table logs (name text primary key, id int unique, consent bool);
         insert into logs values ('ada', 1, true), ('bob', 2, true), ('cy', 3, true), ('canary', 4, false)",
    );
    go_by(&lab, "'public.logs' = 'id'");
    lab.rules(CONSENTING);
    lab
}

#[test]
fn postgres_loses_a_row_that_is_deleted_or_leaves_where_and_gets_it_back() {
    let lab = consents();
    lab.rules(&format!(
        "{}\nmask = [{{ columns = ['name'], with = 'hash' }}]",
        CONSENTING.replace(", 'name'", "")
    ));
    let replica = lab.replica("");
    copy(&lab);
    for (change, rows) in [
        ("update logs set consent = null where id = 1", 0),
        ("insert into logs values ('dee', 5, true)", 1),
        ("delete from logs where id = 2; insert into logs values ('eve', 2, true)", 1),
        ("update logs set consent = true where id = 1; update logs set name = 'cyd' where id = 3", 2),
        ("truncate logs", 0),
    ] {
        lab.sql(change);
        assert_copies(&lab, rows);
        replica.assert_rows(
            "table logs",
            &format!("select {}, id, null from logs where consent", hash_sql("name")),
        );
    }
}

#[test]
fn the_target_never_hears_the_key_of_a_row_outside_where() {
    let lab = consents();
    let replica = lab.replica("");
    copy(&lab);
    // Whatever reaches the list of keys has to be a `name` of the target's to be compared.
    replica.sql(
        "create domain known as text check (value <> 'canary'); alter table logs alter name type known;
         update walmask.sinks set tables = jsonb_set(tables, '{placements,public.logs,created}', 'null')",
    );
    lab.sql("update logs set consent = false, id = -id where id in (1, 4)");
    copy(&lab).says("deleting 1 row of public.logs").never_says("canary");
    replica.assert_rows("table logs", "values ('bob', 2, null), ('cy', 3, null)");
}

#[test]
fn a_sink_that_cannot_delete_refuses_a_where_that_a_row_can_leave() {
    let lab = consents();
    for command in [&["check", "--copy"][..], &["copy"]] {
        lab.walmask(command)
            .exited(2)
            .says("cannot delete a row that public.logs.consent")
            .says("deletes = false");
    }
    lab.rules(&CONSENTING.replace("'consent'\n", "'name != \"canary\"'\n"));
    lab.walmask(&["check", "--copy"]).succeeded();

    lab.rules(CONSENTING);
    go_by(&lab, "'public.logs' = { column = 'id', deletes = false }");
    let replica = lab.add_replica("staging", "");
    assert_copies(&lab, 3);
    lab.sql("update logs set consent = false where id = 1; delete from logs where id = 2");
    assert_copies(&lab, 0);
    assert_eq!(replica.value("select count(*) from logs"), "3");
}

#[test]
fn a_table_that_may_have_other_people_s_rows_loses_none_unasked() {
    let lab = logs("int", "(1, 1), (2, 2)");
    let replica = lab.replica("");
    copy(&lab);
    lab.set("copy.mode", "append");
    lab.sql("delete from logs where id = 1");
    copy(&lab).never_says("incremental-unfit");
    lab.unset("copy.mode");
    lab.sql("update logs set at = 3");
    copy(&lab).says("has 1 row of public.logs that a fresh copy would not have");
    assert_eq!(replica.value("select count(*) from logs"), "2");

    let lab = consents();
    let replica = lab.replica("");
    copy(&lab);
    replica.sql("insert into logs values ('tester', 9)");
    lab.sql("update logs set consent = false where id = 1");
    lab.walmask(&["copy"]).refused("incremental-unfit").says("deletes = true");
    assert_eq!(replica.value("select count(*) from logs"), "4");
    go_by(&lab, "'public.logs' = { column = 'id', deletes = true }");
    copy(&lab);
    replica.assert_rows("table logs", "select name, id, null from logs where consent");
}

#[test]
fn a_table_without_a_key_is_added_to_until_a_row_changes_and_then_replaced() {
    let lab = logs("int", "(1, 1), (2, 2)");
    let replica = lab.replica("create table logs (id int, at int)");
    copy(&lab);
    for (change, rows) in [("insert into logs values (3, 0)", 1), ("update logs set at = 4 where id = 1", 3)]
    {
        lab.sql(change);
        assert_copies(&lab, rows);
        replica.assert_equal("logs");
    }
    replica.sql("insert into logs values (9, 9)");
    lab.sql("delete from logs where id = 1");
    copy(&lab).says("has no key for public.logs");
    assert_eq!(replica.value("select count(*) from logs"), "4");
}

#[test]
fn a_deleted_parent_takes_no_row_along_that_has_moved_to_another() {
    let lab = Lab::start(
        "create table owners (id int primary key); insert into owners values (1);
         create table logs (id int primary key, owner int references owners on delete cascade);
         create table notes (id int primary key, log int references logs on delete cascade);
         insert into logs values (1, 1), (2, 1); insert into notes values (1, 1), (2, 2)",
    );
    go_by(&lab, "'public.*' = 'id'");
    let replica = lab.replica("");
    replica.without_superuser();
    copy(&lab);
    lab.sql("insert into owners values (0); update logs set owner = 0 where id = 1; delete from owners where id = 1");

    let shard = lab.launch(&mut lab.command(&["copy", "--shard", "0/1"]));
    lab.walmask(&["copy", "--shards", "1"]).succeeded();
    shard.wait().succeeded();
    ["owners", "logs", "notes"].iter().for_each(|table| replica.assert_equal(table));
}

#[test]
fn a_key_that_the_target_has_otherwise_than_the_masks_give_it_costs_no_row() {
    for (code, watermarked) in [("", true), ("generated always as (name) stored", false)] {
        let lab = Lab::start(&format!(
            "create table logs (id int, name text, code text not null unique {code});
             insert into logs select n, 'name ' || n {} from generate_series(1, 3) n",
            if watermarked { ", 'code ' || n" } else { "" }
        ));
        go_by(&lab, "'public.logs' = 'id'");
        let replica = lab.replica("");
        if watermarked {
            let watermark = "recipient = 'acme'\ncolumns = ['public.logs.code']";
            lab.set("sinks.0.watermark", watermark.parse::<toml::Table>().unwrap());
        } else {
            lab.rules(
                "[[rules]]\ntables = ['public.logs']\nkeep = ['id']
                 mask = [{ columns = ['name'], with = 'hash' }, { columns = ['code'], with = 'hash', label = 'other' }]",
            );
        }
        copy(&lab);
        lab.sql("delete from logs where id = 1");
        copy(&lab);
        replica.assert_rows("select id from logs", "values (2), (3)");
    }
}

#[test]
fn a_row_whose_key_the_target_has_changed_is_not_taken_for_one_that_is_gone() {
    let lab = logs("int", "(1, 1), (2, 2), (3, 3)");
    let replica = lab.replica(
        "create table logs (id int primary key, at int);
         create function shift() returns trigger language plpgsql as 'begin new.id = -new.id; return new; end';
         create trigger shift before insert on logs for each row execute function shift();
         alter table logs enable always trigger shift",
    );
    copy(&lab);
    lab.sql("delete from logs where id = 1");
    lab.walmask(&["copy"]).failed("target-rejected").says("would lose 2 rows of public.logs");
    assert_eq!(replica.value("select count(*) from logs"), "3");

    go_by(&lab, "'public.logs' = { column = 'at', deletes = true }");
    replica.sql("insert into logs values (9, 9)");
    copy(&lab);
    replica.assert_rows("table logs", "select -id, at from logs");

    replica.sql("drop trigger shift on logs");
    lab.set("copy.mode", "replace");
    lab.walmask(&["copy", "--full"]).succeeded();
    lab.sql("delete from logs where id = 2");
    copy(&lab);
    replica.assert_equal("logs");
}

#[test]
fn a_delete_never_cascades_into_rows_that_are_to_stay() {
    for action in ["cascade", "set null"] {
        let schema = format!(
            "create table logs (id int primary key, live bool);
             create table notes (id int primary key, log int references logs on delete {action})"
        );
        let lab = Lab::start(&format!(
            "{schema}; insert into logs values (1, true), (2, true), (3, true); insert into notes values (1, 1), (2, 2)"
        ));
        go_by(&lab, "'public.*' = 'id'");
        lab.rules(
            "[[rules]]\ntables = ['public.logs']\nkeep = ['*']\nwhere = 'live'
             [[rules]]\ntables = ['public.notes']\nkeep = ['*']",
        );
        let replica = lab.replica(&schema);
        let role = replica.without_superuser();
        replica.sql(&format!("grant all on logs, notes to {role}"));
        copy(&lab);
        lab.sql("delete from logs where id = 2");
        copy(&lab);

        lab.sql("update logs set live = false where id = 1");
        lab.walmask(&["copy"]).failed("target-rejected").says("would cascade into rows of public.notes");
        replica.sql("alter table notes drop constraint notes_log_fkey");
        copy(&lab);
        replica.assert_equal("notes");
        replica.assert_rows("table logs", "select * from logs where live");
    }
}

#[test]
fn a_new_row_may_take_the_unique_value_of_a_deleted_one_that_others_referred_to() {
    let lab = Lab::start(
        "create table owners (id int primary key, name text unique); insert into owners values (1, 'ada');
         create table logs (id int primary key, owner int references owners on delete cascade);
         insert into logs values (1, 1)",
    );
    go_by(&lab, "'public.*' = 'id'");
    let replica = lab.replica("");
    replica.without_superuser();
    copy(&lab);
    lab.sql("delete from owners; insert into owners values (2, 'ada'); alter table logs add note text");

    lab.walmask(&["copy"]).refused("new-column");
    lab.walmask(&["copy", "--accept-change"]).succeeded();
    ["owners", "logs"].iter().for_each(|table| replica.assert_equal(table));
}

#[test]
fn a_where_that_is_narrowed_takes_its_rows_out_at_once() {
    let lab = consents();
    let replica = lab.replica("");
    copy(&lab);
    lab.rules(&CONSENTING.replace("'consent'\n", "'consent && id > 1'\n"));

    lab.walmask(&["copy", "--accept-change"]).succeeded();
    replica.assert_rows("table logs", "values ('bob', 2, null), ('cy', 3, null)");

    lab.rules(&CONSENTING.replace("'consent'\n", "'consent && id < 3'\n"));
    lab.walmask(&["copy", "--accept-change"]).succeeded();
    replica.assert_rows("table logs", "values ('ada', 1, null), ('bob', 2, null)");
}

#[test]
fn a_role_without_temporary_tables_is_asked_for_them_only_to_delete() {
    let lab = logs("int", "(1, 1), (2, 2)");
    let replica = lab.replica("");
    let role = replica.without_superuser();
    replica.sql(&format!("revoke temporary on database {} from public, {role}", replica.name));
    copy(&lab);
    lab.sql("update logs set at = 3 where id = 1");
    lab.walmask(&["copy"]).refused("missing-privilege").says("TEMPORARY");

    // The first release kept no count, and so its tables are not known to be walmask's own.
    replica.sql("update walmask.sinks set tables = tables #- '{bookmarks,public.logs,mirrored}'");
    assert_copies(&lab, 1);
    replica.assert_equal("logs");
}
