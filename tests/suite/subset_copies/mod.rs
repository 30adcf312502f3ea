//! Sinks with rules and subsets of their own, under `copy`, `preview` and `verify`.

mod audiences;
mod conditions;
mod references;
mod verification;

use crate::harness::{Lab, Outcome};

const KEEP_ALL: &str = "[[rules]]\ntables = ['public.*']\nkeep = ['*']\n";

/// Two tenants, each with an order that has two lines.
const SHOP: &str = "
    create table tenants (id int primary key, name text);
    create table orders (id int primary key, tenant int not null references tenants, note text);
    create table lines (id int, of_order int references orders);
    create table news (id int primary key);
    insert into tenants values (1, 'first-tenant'), (2, 'second-tenant');
    insert into orders values (10, 1, 'first-order'), (20, 2, 'second-order');
    insert into lines values (11, 10), (12, 10), (21, 20), (22, 20);
    insert into news values (1)";

/// A rule that narrows a table for one sink.
fn cascade(sink: &str, table: &str, condition: &str) -> String {
    format!(
        "[[rules]]\ntables = ['public.{table}']\nsinks = ['{sink}']\nwhere = {condition:?}\ncascade = true\n"
    )
}

#[track_caller]
fn copy(lab: &Lab) -> Outcome {
    lab.walmask(&["copy"]).succeeded()
}

/// Those of a table's events in the files, in order.
#[track_caller]
fn ids(lab: &Lab, table: &str) -> Vec<i64> {
    let events = lab.events_in(&format!("public.{table}"));
    let mut ids: Vec<_> = events.iter().map(|event| event.after("id").as_i64().unwrap()).collect();
    ids.sort_unstable();
    ids
}
