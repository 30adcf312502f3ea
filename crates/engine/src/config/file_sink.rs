//! The settings of a file sink.

use std::time::Duration;

use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::policy::ColumnPattern;
use walmask_sink::format::options::{CsvOptions, Deletes, Encoding, MessageOptions, ParquetOptions};
use walmask_sink::settings::{BucketSettings, FileSettings, HdfsSettings, SinkKind, TableFormat};

use super::aws;
use super::format::{self, SinkFormat};
use super::key::{Defaulted, Key, Required, key, keys};
use super::schema::{Keys, Property, merge, not_empty_text, only_with, or_variable, table};
use super::section::{Section, Setting};
use super::value_type::{Choice, Flag, List, Number, TEXT, TEXTS, Table, Text};

/// S3 copies no object of more than 5 GB in one step.
const LARGEST_OBJECT_MB: f64 = 4096.0;

/// Small files are slow to query as Parquet, and slow and costly to keep in a remote store.
const LAKE_ROLL_SECONDS: f64 = 300.0;
const LOCAL_ROLL_SECONDS: f64 = 1.0;

#[derive(Clone, Copy, PartialEq)]
enum FileFormat {
    Json,
    Debezium,
    Csv,
    Parquet,
}

keys! { KEYS:
    const FORMAT: Defaulted<Choice<FileFormat>> = key(
        "format",
        "How events are written.",
        Choice(&[
            ("json", FileFormat::Json),
            ("debezium", FileFormat::Debezium),
            ("csv", FileFormat::Csv),
            ("parquet", FileFormat::Parquet),
        ]),
    )
    .or(FileFormat::Json);
    const FLATTEN: Key<Table> = format::flatten_key(&[format::FLATTEN_KEYS, FLATTEN_KEYS]);
    const TRUNCATES: Key<Flag> =
        key("truncates", "Whether to write `t` events. By default on for `json`, and off for `debezium`.", Flag);
    const TOMBSTONES: Key<Flag> =
        key("tombstones", "Must be off, since a file has no tombstones.", Flag).with_schema(|| json!({"const": false}));
    const ROLL_SECONDS: Key<Number> = key(
        "roll_seconds",
        "How long a change may wait before its file is closed. By default 300 for Parquet or a URL, and otherwise 1.",
        Number(0.01, 86_400.0),
    );
    const DATE_FOLDERS: Defaulted<Flag> =
        key("date_folders", "Whether a table's folder has a folder for each day's files.", Flag).or(false);
    const ROLL_MB: Defaulted<Number> =
        key("roll_mb", "The size at which a file is closed.", Number(0.001, 65_536.0)).or(64.0);
    const S3: Key<Table> = key(
        "s3",
        "For a `path` that starts with s3://. These settings override the AWS_* variables.",
        Table(&[S3_KEYS, aws::ACCESS_KEYS, aws::KEYS]),
    );
    const PATH: Required<Text> =
        key("path", "A folder that only this sink uses, s3://bucket/prefix, hdfs://host:port/folder, or `-` for standard output.", TEXT)
            .with_schema(not_empty_text)
            .required("\"out\"");
}

// A line has no key, so a tombstone would not say which row is gone.
keys! { FLATTEN_KEYS:
    const DELETES: Defaulted<Choice<Deletes>> =
        format::deletes_key(&[("rewrite", Deletes::Rewrite), ("drop", Deletes::Drop)]).or(Deletes::Rewrite);
}

keys! { CSV_KEYS:
    const DELIMITER: Defaulted<Text> = key(
        "delimiter",
        r"For `csv`: one ASCII character, or \t for a tab.",
        Text::checked("one ASCII character other than a quote, a backslash, a dot or a line break", is_delimiter)
            .matching(r#"^([^"\r\n]|\\t)$"#),
    )
    .or(",");
    const NULL: Defaulted<Text> = key("null", "For `csv`: the text that is written for NULL.", TEXT).or("");
    const HEADER: Defaulted<Flag> =
        key("header", "For `csv`: whether a file starts with the columns' names.", Flag).or(true);
    const SPREADSHEET: Defaulted<Flag> =
        key("spreadsheet", "For `csv`: whether to escape text that a spreadsheet would run as a formula.", Flag)
            .or(false);
}

keys! { PARQUET_KEYS:
    const TEXT_COLUMNS: Key<List<Text>> = key(
        "text_columns",
        "For `parquet`: patterns of columns to write as Postgres's text, whatever their type.",
        TEXTS,
    );
}

// These are passed to the S3 client under their own names.
keys! { S3_KEYS:
    const ENDPOINT: Key<Text> =
        key("endpoint", "The URL of a store other than Amazon's.", TEXT).example("\"https://minio:9000\"");
    const REGION: Key<Text> = key("region", "The bucket's region.", TEXT);
}

/// `common` are the keys of every sink.
pub fn schema(common: Keys) -> Value {
    let dependencies = [
        only_with(CSV_KEYS, FORMAT.name(), &["csv"]),
        only_with(PARQUET_KEYS, FORMAT.name(), &["parquet"]),
        only_with(&[&format::DECIMAL, &FLATTEN], FORMAT.name(), &["debezium"]),
        json!({S3.name: {"properties": {PATH.name(): {"pattern": or_variable("^[Ss]3://")}}}}),
    ];
    let more = json!({
        "description": "Files on disk, in S3 or in HDFS, in a folder for each table.",
        "dependencies": dependencies.into_iter().reduce(merge),
    });
    merge(
        table(&[
            common,
            super::masking_key::SINK_KEYS,
            super::sinks::ARCHIVE_KEYS,
            KEYS,
            format::KEYS,
            CSV_KEYS,
            PARQUET_KEYS,
        ]),
        more,
    )
}

pub fn read(sink: &mut Section<'_>) -> Option<SinkKind> {
    let choice = FORMAT.read(sink);
    let server_name =
        format::SERVER_NAME.read(sink).unwrap_or_else(|| format::DEFAULT_SERVER_NAME.to_owned());
    let encoding = (choice == FileFormat::Debezium).then_some(Encoding::Json);
    let format = format::read(sink, SinkFormat { encoding, server_name, flatten: FLATTEN, deletes: DELETES });
    let table_format = table_format(sink, choice);
    let truncates = table_format.is_some() || format::truncates(sink, TRUNCATES, &format, true);
    format::switched_on(sink, TOMBSTONES, false, "type = \"kafka\"");
    let messages = MessageOptions { format, tombstones: false, truncates, route_columns: Vec::new() };
    let (roll_seconds, roll_mb) = (ROLL_SECONDS.read(sink), ROLL_MB.read(sink));
    let has_date_folders = DATE_FOLDERS.read(sink);
    let (s3, path) = (S3.get(sink), PATH.get(sink)?);
    let is_place =
        |path: &str| !path.contains("://") || s3_place(path).is_some() || hdfs_place(path).is_some();
    let text =
        path.text_where("a folder, \"s3://bucket/prefix\", \"hdfs://host:port/folder\" or \"-\"", is_place)?;
    let bucket = match (s3_place(&text), s3) {
        (Some((name, prefix)), s3) => {
            let aws = aws::read(S3.name, s3.map(Setting::section).as_mut(), S3_KEYS);
            Some(BucketSettings { name: name.to_owned(), prefix: prefix.to_owned(), aws })
        }
        (None, Some(s3)) => {
            sink.report(format::misplaced(S3.name, "a `path` that starts with s3://").at(&s3.place));
            None
        }
        (None, None) => None,
    };
    if text == "-" {
        if table_format.is_some() {
            let message = "standard output would mix the tables' CSV or Parquet files";
            sink.report(Diagnostic::error(Code::BadValue, message, "make `path` a folder").at(&path.place));
        }
        return Some(SinkKind::StandardOutput(messages));
    }
    let is_lake = choice == FileFormat::Parquet || text.contains("://");
    let roll_seconds = roll_seconds.unwrap_or(if is_lake { LAKE_ROLL_SECONDS } else { LOCAL_ROLL_SECONDS });
    let roll_mb = if bucket.is_some() { roll_mb.min(LARGEST_OBJECT_MB) } else { roll_mb };
    let hdfs = hdfs_place(&text);
    Some(SinkKind::File(Box::new(FileSettings {
        path: if bucket.is_some() || hdfs.is_some() { text.into() } else { path.path()? },
        bucket,
        hdfs,
        hidden_folder: ".walmask".to_owned(),
        roll_age: Duration::from_secs_f64(roll_seconds),
        roll_bytes: (roll_mb * f64::from(1 << 20)) as u64,
        has_date_folders,
        table_format,
        messages,
    })))
}

fn table_format(sink: &mut Section<'_>, choice: FileFormat) -> Option<TableFormat> {
    if choice != FileFormat::Csv {
        format::refuse(sink, CSV_KEYS, "format = \"csv\"");
    }
    if choice != FileFormat::Parquet {
        format::refuse(sink, PARQUET_KEYS, "format = \"parquet\"");
    }
    match choice {
        FileFormat::Json | FileFormat::Debezium => None,
        FileFormat::Csv => Some(TableFormat::Csv(csv(sink))),
        FileFormat::Parquet => {
            let text_columns = TEXT_COLUMNS.parse_each(sink, ColumnPattern::parse).into();
            Some(TableFormat::Parquet(ParquetOptions { text_columns }))
        }
    }
}

/// With the limits that `COPY` has.
fn csv(sink: &mut Section<'_>) -> CsvOptions {
    let delimiter = DELIMITER.read(sink);
    let delimiter = if delimiter == "\\t" { b'\t' } else { delimiter.as_bytes()[0] };
    let is_null = |text: &str| is_plain(text) && !text.as_bytes().contains(&delimiter) && text != "\\.";
    let null = NULL.key.get(sink).and_then(|it| {
        it.text_where("text without a quote, a line break or the delimiter, other than `\\.`", is_null)
    });
    CsvOptions {
        delimiter,
        null: null.unwrap_or_else(|| NULL.default.to_owned()),
        header: HEADER.read(sink),
        spreadsheet: SPREADSHEET.read(sink),
    }
}

fn is_plain(text: &str) -> bool {
    !text.contains(['"', '\r', '\n'])
}

/// With a backslash or a dot, two cells could make the line `\.`, which ends the data.
fn is_delimiter(text: &str) -> bool {
    text.len() == 1 && is_plain(text) && !text.contains(['\\', '.']) || text == "\\t"
}

/// The bucket and the prefix.
fn s3_place(url: &str) -> Option<(&str, &str)> {
    split_url(url, "s3", b".-_").filter(|(bucket, _)| !bucket.is_empty())
}

/// HDFS allows no colon in a name.
fn hdfs_place(url: &str) -> Option<HdfsSettings> {
    let (authority, folder) =
        split_url(url, "hdfs", b".-_:[]").filter(|(_, folder)| !folder.contains(':'))?;
    Some(HdfsSettings { authority: authority.to_owned(), folder: folder.to_owned() })
}

/// The authority, which may have these `marks`, and the path. A URL with credentials in it is refused, since messages
/// show the URL.
fn split_url<'a>(url: &'a str, scheme: &str, marks: &[u8]) -> Option<(&'a str, &'a str)> {
    let (_, rest) = url.split_once("://").filter(|(own, _)| own.eq_ignore_ascii_case(scheme))?;
    let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let prefix = prefix.trim_end_matches('/');
    let is_name = name.bytes().all(|it| it.is_ascii_alphanumeric() || marks.contains(&it));
    let is_part = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(char::is_control);
    (is_name && (prefix.is_empty() || prefix.split('/').all(is_part))).then_some((name, prefix))
}
