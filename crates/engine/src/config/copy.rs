//! `[copy]`.

use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::policy::{ColumnPattern, TablePattern};
use walmask_postgres::source::{Incremental, Overlap};
use walmask_sink::settings::CopyMode;

use super::key::{Defaulted, Key, Required, key, keys};
use super::schema::{merge, table};
use super::section::{Section, Setting};
use super::value_type::{Choice, Custom, Flag, Map, TEXT, Text, WholeNumber};

keys! { pub KEYS:
    const INCREMENTAL: Key<Map<Custom>> = key(
        "incremental",
        "Patterns of tables, each with the column by which a later copy finds what is new.",
        Map(Custom(incremental_schema)),
    );
    const MODE: Defaulted<Choice<CopyMode>> = key(
        "mode",
        "What to do if a sink already has rows of a table.",
        Choice(&[("fail", CopyMode::Fail), ("append", CopyMode::Append), ("replace", CopyMode::Replace)]),
    )
    .or(CopyMode::Fail);
    const RETRIES: Defaulted<WholeNumber> =
        key("retries", "How many times to retry after a transient failure.", WholeNumber(0, 1000)).or(5);
}

keys! { INCREMENTAL_KEYS:
    const OVERLAP: Key<Custom> = key(
        "overlap",
        "How far below the high-water mark the rows of a large table are remembered: a number, or a time such \
         as `10 minutes`.",
        Custom(|| json!({"type": ["number", "string"], "minimum": 0})),
    );
    const DELETES: Key<Flag> = key(
        "deletes",
        "Whether a Postgres sink deletes the rows that were deleted in the source or have stopped matching \
         `where`. By default it does in a table that walmask owns.",
        Flag,
    );
    const COLUMN: Required<Text> = key("column", "A column that only grows.", TEXT).required("\"updated_at\"");
}

fn incremental_schema() -> Value {
    let description = "A column that only grows, such as `updated_at`, or these settings.";
    merge(table(&[INCREMENTAL_KEYS]), json!({"description": description, "type": ["string", "object"]}))
}

#[derive(Clone)]
pub struct CopySettings {
    pub mode: CopyMode,
    pub incremental: Vec<Incremental>,
    pub retries: u32,
}

impl CopySettings {
    pub(super) fn read(mut copy: Section<'_>) -> Self {
        let incremental = INCREMENTAL.entries(&mut copy).into_iter();
        Self {
            mode: MODE.read(&mut copy),
            incremental: incremental
                .filter_map(|(table, setting)| incremental_of(&copy, &table, setting))
                .collect(),
            retries: RETRIES.read(&mut copy) as u32,
        }
    }
}

fn incremental_of(copy: &Section<'_>, table: &str, setting: Setting<'_>) -> Option<Incremental> {
    let place = setting.place.clone();
    let table = TablePattern::parse(table, &place).map_err(|problem| copy.report(problem.at(&place))).ok()?;
    let (column, overlap, deletes) = if setting.is_table() {
        let mut section = setting.section();
        let overlap = OVERLAP.get(&mut section);
        let deletes = DELETES.read(&mut section);
        (COLUMN.get(&mut section)?, overlap, deletes)
    } else {
        (setting, None, None)
    };
    let overlap = overlap.and_then(|overlap| {
        let parsed = overlap.try_scalar().and_then(|text| {
            let remedy = "give a number, or for a date or timestamp a time such as \"10 minutes\"";
            parse_overlap(&text)
                .ok_or_else(|| Diagnostic::error(Code::BadValue, "`overlap` is no amount", remedy))
        });
        parsed.map_err(|problem| copy.report(problem.at(&overlap.place))).ok()
    });
    Some(Incremental {
        table,
        column: column.parse(|name| ColumnPattern::parse(name, &place))?,
        overlap,
        deletes,
    })
}

fn parse_overlap(text: &str) -> Option<Overlap> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim().parse().ok().filter(|number| (0.0..1e18).contains(number))?;
    let seconds = match unit {
        "" => return Some(Overlap::Amount(number)),
        "s" | "sec" | "second" | "seconds" => 1.0,
        "m" | "min" | "minute" | "minutes" => 60.0,
        "h" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return None,
    };
    const CENTURY: f64 = 36_525.0 * 86_400.0;
    Some(number * seconds).filter(|seconds| *seconds <= CENTURY).map(Overlap::Seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overlap_is_a_number_or_a_time() {
        assert_eq!(parse_overlap("100"), Some(Overlap::Amount(100.0)));
        assert_eq!(parse_overlap(" 1.5 Hours "), Some(Overlap::Seconds(5400.0)));
        assert_eq!(parse_overlap("10m"), Some(Overlap::Seconds(600.0)));
        for bad in ["", "-1", "NaN", "inf", "1 month", "1; drop", "99999 days"] {
            assert_eq!(parse_overlap(bad), None, "{bad}");
        }
    }
}
