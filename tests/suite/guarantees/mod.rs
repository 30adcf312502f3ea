//! `guarantee = "consistent"` and `"unique"`.

mod preflight;
mod results;
mod store;

use std::collections::HashSet;

use crate::harness::{Event, Lab};

const CONSISTENT: &str = "with = 'random', args = [], guarantee = 'consistent'";
const USERS: &str =
    "create table users (id int primary key, name text); insert into users values (1, 'Ada Lovelace')";

/// A pipeline that has delivered one name, and what that became.
fn delivered() -> (Lab, String) {
    let lab = Lab::start(USERS);
    lab.mask_with("users.name", CONSISTENT);
    let [name] = texts(&lab.deliver::<1>(), "name").try_into().unwrap();
    (lab, name)
}

fn texts(events: &[Event], column: &str) -> Vec<String> {
    events.iter().map(|event| event.after(column).as_str().unwrap().to_owned()).collect()
}

fn distinct(values: &[String]) -> usize {
    values.iter().collect::<HashSet<_>>().len()
}

/// The options of a mask that picks from `v0`, `v1` and so on.
fn values(count: usize) -> String {
    format!("options.values = {:?}", (0..count).map(|it| format!("v{it}")).collect::<Vec<_>>())
}
