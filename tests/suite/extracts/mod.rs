//! CSV and Parquet from `copy` and `run`, on a disk, in S3 and in HDFS, and the jobs that schedule a copy.

mod changes;
mod csv;
mod faults;
mod hdfs;
mod mixing;
mod parquet;
mod rolling;
mod s3;
mod s3_faults;
mod schedulers;
mod settings;
mod stored_format;
mod tracing;

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use toml::Table;

use crate::harness::{Lab, Outcome, Running, python};

const ITEMS: &str = "create table items (id int primary key, body text)";

/// With the rows 1 to `rows` in `items`, and one sink of this format at `out`.
fn lab_with_items(format: &str, rows: u32) -> Lab {
    let lab = Lab::start(ITEMS);
    lab.set("sinks.0.format", format);
    add_items(&lab, 1, rows);
    lab
}

fn add_items(lab: &Lab, first: u32, last: u32) {
    lab.sql(&format!("insert into items select n, md5(n::text) from generate_series({first}, {last}) n"));
}

/// A file sink that writes to the folder of its name.
pub fn sink(name: &str, settings: &str) -> Table {
    format!("name = {name:?}\ntype = 'file'\npath = {name:?}\nroll_seconds = 0.1\n{settings}")
        .parse()
        .unwrap()
}

#[track_caller]
fn copy(lab: &Lab) -> Outcome {
    lab.walmask(&["copy"]).succeeded()
}

/// Adds the rows 11 to 20, and copies as a second writer with a state of its own.
#[track_caller]
fn overtake(lab: &Lab) {
    add_items(lab, 11, 20);
    lab.set("state.dir", "elsewhere");
    lab.launch(lab.command(&["copy"]).env_remove("WALMASK_FAILPOINTS")).wait().succeeded();
}

/// The finished files of a table of schema `public`, in name order.
fn files_of(lab: &Lab, sink: &str, table: &str) -> Vec<PathBuf> {
    let mut files = lab.all_files(&format!("{sink}/public.{table}"));
    files.sort();
    files
}

fn texts_of(lab: &Lab, sink: &str, table: &str) -> Vec<String> {
    files_of(lab, sink, table).iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

/// Every finished file in `out`, with its content.
fn finished(lab: &Lab) -> Vec<(PathBuf, Vec<u8>)> {
    lab.files().into_iter().map(|file| (file.clone(), fs::read(file).unwrap())).collect()
}

fn unfinished(lab: &Lab) -> Vec<PathBuf> {
    let mut files = lab.all_files("out/.walmask");
    files.retain(|file| file.extension().is_some_and(|it| it == "part"));
    files
}

/// The first column of the CSV files of `items` in `out`, sorted.
fn csv_ids(lab: &Lab) -> Vec<u32> {
    let texts = texts_of(lab, "out", "items");
    let rows = texts.iter().flat_map(|text| text.lines().skip(1));
    let mut ids: Vec<_> = rows.map(|row| row.split(',').next().unwrap().parse().unwrap()).collect();
    ids.sort_unstable();
    ids
}

/// Under `pyarrow` and `duckdb`, the `types` and the `rows` that each reader finds.
#[track_caller]
fn read_parquet(files: &[PathBuf]) -> Value {
    assert!(
        !files.is_empty() && files.iter().all(|file| file.extension().unwrap() == "parquet"),
        "{files:?}"
    );
    Running::start(python::script_in("extracts", "read_parquet.py").args(files)).wait().succeeded().json()
}

/// The `id` column in the files' order, on which both readers must agree.
#[track_caller]
fn parquet_ids(files: &[PathBuf]) -> Vec<u32> {
    let read = read_parquet(files);
    let [by_pyarrow, by_duckdb] = ["pyarrow", "duckdb"].map(|reader| {
        let rows = read[reader]["rows"].as_array().unwrap().iter();
        rows.map(|row| row["id"].as_str().unwrap().parse().unwrap()).collect::<Vec<_>>()
    });
    assert!(by_pyarrow == by_duckdb);
    by_duckdb
}

fn up_to(last: u32) -> Vec<u32> {
    (1..=last).collect()
}
