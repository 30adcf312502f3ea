//! A target that an earlier release filled is continued, and not copied again.

use super::{assert_users, users};
use crate::harness::{Lab, Replica, hash_sql};

const FORMAT_1: &str = include_str!("../../fixtures/format-1-target.sql");

/// A target as the fixture has it, with this pipeline's name and positions for its own.
fn upgraded(lab: &Lab) -> Replica<'_> {
    let current = lab.replica("");
    lab.catch_up();
    let row = current.sql("select name, epoch, lsn from walmask.sinks").remove(0);
    let [name, epoch, lsn] = [0, 1, 2].map(|column| row[column].clone().unwrap());
    lab.replica(&format!(
        "{FORMAT_1}
         update walmask.sinks set name = '{name}', epoch = '{epoch}', lsn = '{lsn}',
                                  tables = jsonb_set(tables, '{{marks,public.users,copied_at}}', '\"{lsn}\"')"
    ))
}

#[test]
fn a_run_goes_on_from_format_1_and_knows_which_tables_are_its_own() {
    let lab = users();
    let replica = upgraded(&lab);
    let first_write = "select xmin from users where id = 1";
    let written = replica.value(first_write);
    lab.sql("insert into users values (2, 'b')");
    lab.catch_up();
    assert_users(&replica);
    assert_eq!(replica.value(first_write), written);

    lab.sql("alter table users add phone text; insert into users values (3, 'c', 'd')");
    lab.mask("users.phone", "hash");
    lab.catch_up();
    replica.assert_masked("users", &format!("id, {}, {}", hash_sql("email"), hash_sql("phone")));
}

#[test]
fn a_later_format_or_a_damaged_row_is_refused_and_left_as_it_is() {
    for change in ["format_version = 999", "tables = '[]'"] {
        let lab = users();
        let replica = upgraded(&lab);
        let before = replica.sql(&format!("update walmask.sinks set {change} returning *"));

        lab.assert_refused("sink-failed").says("newer walmask");
        assert_eq!(replica.sql("table walmask.sinks"), before);
    }
}
