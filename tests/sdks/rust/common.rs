//! The masks of ../cases.toml. A test adds them to a new plugin's list.

use std::collections::HashMap;

use walmask_sdk::console::println;
use walmask_sdk::{Error, Member, Result, Row};

#[derive(serde::Deserialize)]
pub struct Length {
    bytes: Option<usize>,
}

#[derive(serde::Deserialize)]
pub struct Limit {
    limit: i64,
}

#[derive(serde::Deserialize)]
pub struct Table {
    table: HashMap<String, String>,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn digest(value: &str, row: &Row, options: &Length) -> String {
    hex(&row.key().digest(value.as_bytes())[..options.bytes.unwrap_or(32)])
}

pub fn permute(value: i64, row: &Row) -> Result<i64> {
    let mut members = [Member { value: value.unsigned_abs().into(), size: u64::MAX.into(), tweak: 7 }];
    row.key().permute_all(&mut members)?;
    Ok((members[0].value / 2) as i64)
}

pub fn random(row: &Row) -> Result<String> {
    Ok(hex(&row.key().random(16)?))
}

type Text = Option<String>;

pub fn echo(a: Option<&str>, b: Option<&str>, c: Option<&str>) -> (Text, Text, Text) {
    [a, b, c].map(|value| value.map(str::to_owned)).into()
}

pub fn cap(salary: i64, bonus: Option<i64>, options: &Limit) -> (i64, Option<i64>) {
    (salary.min(options.limit), bonus.map(|bonus| bonus.min(options.limit)))
}

pub fn halve(number: f64, flag: bool) -> (f64, bool) {
    (number / 2.0, !flag)
}

pub fn join(row: &Row) -> String {
    row.inputs().map(|value| value.unwrap_or("NULL")).collect::<Vec<_>>().join("|")
}

pub fn lookup(value: &str, options: &Table) -> Result<String> {
    println!("looking up {value}");
    options.table.get(value).cloned().ok_or_else(|| Error::new(format!("no {value}")))
}
