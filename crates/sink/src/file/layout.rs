//! The names in a file sink's folder.

use std::fmt::Write;

use walmask_core::checksum::sha256;
use walmask_core::event::TableName;
use walmask_std::Date;

use crate::settings::TableFormat;

pub const MANIFEST: &str = "manifest.json";
/// Starts the name of a list of tables.
pub const TABLE_LIST: &str = "tables-";
/// Starts the name of a part of the index.
pub const INDEX: &str = "index-";
/// What readers call the column that they make of the dates' folders. PyArrow skips names that start with `_`.
pub const DATE_COLUMN: &str = "walmask_date";
/// Ends the name of every hidden file that is of no use once its writer has gone.
pub const UNFINISHED: &str = ".part";
pub const LINES: &str = "jsonl";
pub const CSV: &str = "csv";
pub const PARQUET: &str = "parquet";
/// No file has this number, since a name has 15 digits.
pub const END: u64 = 10u64.pow(15);
/// In bytes, on the common file systems.
const LONGEST_NAME: usize = 255;

pub fn extension(format: Option<&TableFormat>) -> &'static str {
    match format {
        None => LINES,
        Some(TableFormat::Csv(_)) => CSV,
        Some(TableFormat::Parquet(_)) => PARQUET,
    }
}

pub fn unfinished(writer: &str, serial: u64, extension: &str) -> String {
    format!("{writer}-{serial}-{extension}{UNFINISHED}")
}

/// The list of the files that a shard of a copy has written.
pub fn shard_list(job: &str, index: u32) -> String {
    format!("{job}-shard-{index}{UNFINISHED}")
}

pub fn table_list(name: &str) -> String {
    format!("{TABLE_LIST}{name}.json")
}

pub fn is_index(name: &str) -> bool {
    name.starts_with(INDEX) && name.ends_with(".json")
}

pub fn finished(number: u64, unfinished: &str) -> String {
    let extension = unfinished.trim_end_matches(UNFINISHED).rsplit_once('-').map_or(LINES, |(_, it)| it);
    format!("{number:015}.{extension}")
}

/// The folder of the day in UTC, given microseconds since 1970.
pub fn date_folder(micros: i64) -> String {
    let mut name = format!("{DATE_COLUMN}=");
    let _ = Date::from_days(micros.div_euclid(86_400_000_000)).write("", &mut name);
    name
}

pub fn is_date_folder(name: &str) -> bool {
    name.split_once('=').is_some_and(|(column, _)| column == DATE_COLUMN)
}

/// The `I/N` of the shard of `run` that has this hidden folder.
pub fn shard_of(hidden_folder: &str) -> Option<String> {
    Some(hidden_folder.split_once("/shard-")?.1.replace("-of-", "/"))
}

/// Gives `None` for a file that walmask did not write.
pub fn number_of(finished: &str) -> Option<u64> {
    let (number, extension) = finished.split_once('.')?;
    number.parse().ok().filter(|_| number.len() >= 15 && [LINES, CSV, PARQUET].contains(&extension))
}

/// `<schema>.<table>`, with what a path would misread as `%XX`. The first dot ends the schema, and
/// none comes first.
pub fn table_folder(table: &TableName) -> String {
    let escape = |name: &str, special: &str| {
        name.chars().fold(String::new(), |mut escaped, c| {
            let plain = !c.is_ascii_control() && !special.contains(c);
            let _ = if plain { write!(escaped, "{c}") } else { write!(escaped, "%{:02X}", c as u8) };
            escaped
        })
    };
    let name = format!("{}.{}", escape(&table.schema, "%/\\."), escape(&table.name, "%/\\"));
    if name.len() <= LONGEST_NAME {
        return name;
    }
    // No name that fits has `%%`, and the digest tells apart those that do not.
    let ending = format!("%%{}", sha256(name.as_bytes()));
    format!("{}{ending}", &name[..name.floor_char_boundary(LONGEST_NAME - ending.len())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_name_cannot_leave_the_folder_or_meet_another() {
        let folder = |schema, name| table_folder(&TableName::new(schema, name));
        assert_eq!(folder("..", "../x"), "%2E%2E...%2Fx");
        assert_eq!(folder("a", "b.c"), "a.b.c");
        assert_eq!(folder("a.b", "c"), "a%2Eb.c");
        assert_eq!(folder("a%2Eb", "c\n"), "a%252Eb.c%0A");
    }

    #[test]
    fn a_date_ends_at_midnight_in_utc() {
        let midnight = 1_709_251_200_000_000;
        assert_eq!(date_folder(midnight - 1), "walmask_date=2024-02-29");
        assert_eq!(date_folder(midnight), "walmask_date=2024-03-01");
    }

    #[test]
    fn names_that_outgrow_a_file_system_are_cut_and_stay_distinct() {
        for letter in ["/", "€"] {
            let long = letter.repeat(62);
            let [one, other] =
                ["a", "b"].map(|last| table_folder(&TableName::new(&long, long.clone() + last)));
            assert!(one.len() <= LONGEST_NAME && one != other, "{one}");
        }
    }
}
