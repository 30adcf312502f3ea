//! SQL that reads a table's files as plain rows.
//!
//! Each row has its file's number as `file_no`, and the view's columns as `c0`, `c1` and so on. Those are typed for
//! Parquet, and otherwise text. A Parquet column that has had unfit values has them as `x0` and so on. A change also has
//! `op`, `unchanged` and `seq`, in which the insert of a row that changes its key directly follows its delete.

use std::ops::Range;

use super::Dialect;
use super::query::ViewColumn;
use super::values::{self, Spelling};
use crate::Command;
use crate::file::index::Span;
use crate::file::layout::{self, END};
use crate::file::shape::Shape;
use crate::format::flat::{ADDED, UNFIT};
use crate::format::options::CsvOptions;
use crate::format::value_type::{Scalar, ValueType};
use crate::settings::TableFormat;

/// DuckDB gives each of its threads a buffer of twice this size.
const LONGEST_LINE: usize = 16 << 20;

/// A table's files.
pub struct Files<'a> {
    pub dialect: Dialect,
    pub format: Option<&'a TableFormat>,
    pub command: Command,
    /// The `I/N` of the shard of `run` that writes them.
    pub shard: Option<String>,
    /// Its path or URL.
    pub folder: String,
    /// That of the part of the index which has the table.
    pub index_file: String,
}

impl Files<'_> {
    /// `None` if the files have types.
    pub fn spelling(&self) -> Option<Spelling> {
        match self.format {
            None => Some(Spelling::Json),
            Some(TableFormat::Csv(_)) => Some(Spelling::Postgres),
            Some(TableFormat::Parquet(_)) => None,
        }
    }

    /// The rows of the span's files and of all later ones.
    pub fn rows(&self, span: &Span, columns: &[ViewColumn<'_>]) -> String {
        let Some(format) = self.format else { return self.events(span.first..END, columns) };
        let segments = span.parts().map(|(numbers, shape)| match format {
            TableFormat::Csv(options) => self.csv(numbers, options, shape, columns),
            TableFormat::Parquet(_) => self.parquet(numbers, shape, columns),
        });
        segments.collect::<Vec<_>>().join("\n  UNION ALL\n")
    }

    fn extension(&self) -> &'static str {
        layout::extension(self.format)
    }

    fn pattern(&self) -> String {
        self.dialect.text(&format!("{}/**/[0-9]*.{}", self.dialect.glob(&self.folder), self.extension()))
    }

    /// DuckDB opens only the files that pass a filter on their names. It needs one name to give a query its columns,
    /// and the index is there even while the table has no file.
    fn duckdb(&self, reader: &str, numbers: Range<u64>, options: &str) -> String {
        let (number, Range { start, end }) = (number_in("file_name"), numbers);
        format!(
            "SELECT {number} AS file_no, * FROM {reader}([{}, {}],\n      filename = 'file_name', hive_partitioning = false, \
             allow_empty = true,\n      {options})\n    WHERE {number} BETWEEN {start} AND {}",
            self.pattern(),
            self.dialect.text(&self.dialect.glob(&self.index_file)),
            end - 1
        )
    }

    /// Spark lists the files of such a query each time, and those of a catalog's table only once.
    fn spark(&self, reader: &str, numbers: Range<u64>, options: &str, selected: &str) -> String {
        format!(
            "SELECT {} AS file_no{selected}\n    FROM {reader}.{} WITH ('recursiveFileLookup' = 'true', \
             'pathGlobFilter' = '{{{}}}.{}'{options})",
            number_in("_metadata.file_name"),
            self.dialect.identifier(&self.dialect.glob(&self.folder)),
            number_patterns(numbers).join(","),
            self.extension(),
        )
    }

    fn parquet(&self, numbers: Range<u64>, shape: &Shape, columns: &[ViewColumn<'_>]) -> String {
        let (dialect, mut read, mut selected) = (self.dialect, Vec::new(), vec!["file_no".to_owned()]);
        let mut take = |name: &'_ str, value_type: ValueType, alias: String| {
            read.push(match dialect {
                Dialect::DuckDb => format!(
                    "{}: {{name: '{alias}', type: '{}', default_value: NULL}}",
                    dialect.text(name),
                    dialect.type_name(value_type)
                ),
                Dialect::Spark => format!("{} AS {alias}", dialect.identifier(name)),
            });
            alias
        };
        if self.command == Command::Run {
            let seq = ValueType { scalar: Scalar::Integer { bits: 64 }, array_delimiter: None };
            let list = ValueType { array_delimiter: Some(b','), ..ValueType::TEXT };
            let added = [("op", ValueType::TEXT), ("unchanged", list), ("seq", seq)];
            selected.extend(added.map(|(name, it)| take(&format!("__{name}"), it, name.to_owned())));
        }
        if shape.has_unfit() {
            take(UNFIT, ValueType::TEXT, "unfit".to_owned());
        }
        for (index, column) in columns.iter().enumerate() {
            let (name, value_type) = (&column.own.name, column.own.value_type);
            let stored = shape.column(name);
            let map = dialect.pick(
                "CAST(CAST(unfit AS JSON) AS MAP(VARCHAR, VARCHAR))",
                "from_json(unfit, 'MAP<STRING, STRING>')",
            );
            let text = stored.filter(|it| it.has_unfit).map(|_| format!("{map}[{}]", dialect.text(name)));
            let (value, text) = match stored.map(|it| it.value_type) {
                Some(older) => values::widened(
                    dialect,
                    (take(name, older, format!("c{index}")), text),
                    older,
                    value_type,
                ),
                None => (dialect.null(value_type), None),
            };
            selected.push(format!("{value} AS c{index}"));
            let text = text.unwrap_or_else(|| dialect.null(ValueType::TEXT));
            selected.extend(column.text_name.as_ref().map(|_| format!("{text} AS x{index}")));
        }
        let source = match dialect {
            Dialect::DuckDb => {
                self.duckdb("read_parquet", numbers, &format!("schema = MAP {{{}}}", read.join(", ")))
            }
            Dialect::Spark => self.spark("parquet", numbers, "", &format!(", {}", read.join(", "))),
        };
        select(&selected, &source)
    }

    fn csv(
        &self,
        numbers: Range<u64>,
        options: &CsvOptions,
        shape: &Shape,
        columns: &[ViewColumn<'_>],
    ) -> String {
        let (dialect, width) = (self.dialect, shape.columns.len());
        let mut selected = vec!["file_no".to_owned()];
        let added = if self.command == Command::Run { &ADDED[..] } else { &[] };
        let cell =
            |name: &str| added.iter().position(|it| *it == name).map(|place| format!("f{}", width + place));
        selected.extend(cell("__op").map(|it| format!("{it} AS op")));
        selected.extend(
            cell("__unchanged").map(|it| format!("{} AS unchanged", values::elements(dialect, &it, b','))),
        );
        selected.extend(cell("__seq").map(|it| format!("CAST({it} AS BIGINT) AS seq")));
        selected.extend(columns.iter().enumerate().map(|(index, column)| {
            let place = shape.columns.iter().position(|it| it.name == column.own.name);
            format!(
                "{} AS c{index}",
                place.map_or_else(|| dialect.null(ValueType::TEXT), |it| format!("f{it}"))
            )
        }));
        let places = 0..width + added.len();
        let source = match dialect {
            Dialect::DuckDb => {
                let cells: Vec<_> = places.map(|place| format!("f{place}: 'VARCHAR'")).collect();
                let options = format!(
                    "auto_detect = false, header = {}, delim = {}, quote = '\"', escape = '\"', new_line = '\\n', nullstr = {}, \
                     allow_quoted_nulls = false, max_line_size = {LONGEST_LINE}, buffer_size = {}, columns = {{{}}}",
                    options.header,
                    dialect.text(&char::from(options.delimiter).to_string()),
                    dialect.text(&options.null),
                    2 * LONGEST_LINE,
                    cells.join(", "),
                );
                self.duckdb("read_csv", numbers, &options)
            }
            Dialect::Spark => self.spark_csv(numbers, options, places),
        };
        select(&selected, &source)
    }

    /// Spark's own reader takes a quoted text for NULL too, and trims or changes some others. So this reads lines, and
    /// joins those that an open quote continues.
    fn spark_csv(&self, numbers: Range<u64>, options: &CsvOptions, places: Range<usize>) -> String {
        let dialect = self.dialect;
        let selected = ", _metadata.file_block_start AS block_no, monotonically_increasing_id() AS line_no, value,\n      \
                        length(value) - length(replace(value, '\"', '')) AS quotes";
        let lines = self.spark("text", numbers, ", 'lineSep' = '\\n'", selected);
        let so_far = "OVER (PARTITION BY file_no ORDER BY block_no, line_no ROWS UNBOUNDED PRECEDING)";
        let starts =
            format!("SELECT *, 1 - (sum(quotes) {so_far} - quotes) % 2 AS is_start FROM (\n    {lines})");
        let numbered = format!("SELECT *, sum(is_start) {so_far} AS record_no FROM (\n    {starts})");
        let record = "array_join(array_sort(collect_list(struct(block_no, line_no, value))).value, '\\n')";
        let field = format!(r#"((?:"[^"]*+")++|[^\x{0:02X}]*+)\x{0:02X}"#, options.delimiter);
        let delimiter = dialect.text(&char::from(options.delimiter).to_string());
        let cells = dialect.transform(
            &format!("regexp_extract_all({record} || {delimiter}, {}, 1)", dialect.text(&field)),
            &format!(
                "CASE WHEN left(e, 1) = '\"' THEN replace(substr(e, 2, length(e) - 2), '\"\"', '\"') WHEN e <> {} THEN e END",
                dialect.text(&options.null)
            ),
        );
        let named: String = places.map(|place| format!(", cells[{place}] AS f{place}")).collect();
        format!(
            "SELECT file_no{named} FROM (\n    SELECT file_no, {cells} AS cells FROM (\n    {numbered})\n    \
             WHERE record_no > {} GROUP BY file_no, record_no)",
            u8::from(options.header)
        )
    }

    /// An event names its columns, so one query reads every shape. An update that moves its row gives two rows.
    fn events(&self, numbers: Range<u64>, columns: &[ViewColumn<'_>]) -> String {
        let dialect = self.dialect;
        let mut source = match dialect {
            Dialect::DuckDb => self.duckdb(
                "read_json",
                numbers,
                "format = 'newline_delimited', columns = {op: 'VARCHAR', before: 'MAP(VARCHAR, JSON)', \
                 after: 'MAP(VARCHAR, JSON)', unchanged: 'VARCHAR[]', seq: 'BIGINT'}",
            ),
            Dialect::Spark => {
                let selected = ", value, from_json(value, 'op STRING, before MAP<STRING, STRING>, after MAP<STRING, STRING>, \
                                unchanged ARRAY<STRING>, seq BIGINT', map('mode', 'FAILFAST')) AS event";
                format!(
                    "SELECT file_no, value, event.* FROM ({})",
                    self.spark("text", numbers, ", 'lineSep' = '\\n'", selected)
                )
            }
        };
        let mut selected = vec!["file_no".to_owned()];
        if self.command == Command::Run {
            let keys = columns.iter().filter(|it| it.is_key).map(|it| dialect.text(&it.own.name));
            let differs: Vec<_> =
                keys.map(|key| format!("before[{key}] IS DISTINCT FROM after[{key}]")).collect();
            let differs = if differs.is_empty() { "true".to_owned() } else { differs.join(" OR ") };
            source = format!(
                "SELECT *, CASE WHEN side = 0 THEN before ELSE after END AS image\n    \
                 FROM (SELECT *, op = 'u' AND before IS NOT NULL AND ({differs}) AS is_move FROM (\n    {source}))\n    \
                 CROSS JOIN (VALUES (0), (1)) AS sides(side) WHERE is_move OR (op = 'd') = (side = 0)"
            );
            let op = "CASE WHEN side = 0 THEN 'd' WHEN is_move THEN 'c' ELSE op END AS op";
            selected.extend([op, "unchanged", "2 * seq + side - 1 AS seq"].map(str::to_owned));
        } else {
            source = format!("SELECT *, 1 AS side, after AS image FROM (\n    {source})");
        }
        selected
            .extend(columns.iter().enumerate().map(|(index, it)| format!("{} AS c{index}", self.member(it))));
        select(&selected, &source)
    }

    /// The text of a value in an event's `image`. A string loses its quotes, unless it is a document.
    fn member(&self, column: &ViewColumn<'_>) -> String {
        let (dialect, name) = (self.dialect, &column.own.name);
        let member = format!("image[{}]", dialect.text(name));
        match (dialect, column.own.value_type.scalar == Scalar::Json) {
            (Dialect::DuckDb, false) => format!("json_extract_string({member}, '$')"),
            (Dialect::DuckDb, true) => format!("nullif(CAST({member} AS VARCHAR), 'null')"),
            (Dialect::Spark, false) => member,
            (Dialect::Spark, true) => {
                let name = dialect.identifier(name);
                let schema = |image: &str| dialect.text(&format!("{image} STRUCT<{name}: VARIANT>"));
                let [old, new] =
                    ["before", "after"].map(|it| format!("from_json(value, {}).{it}.{name}", schema(it)));
                let variant = format!("if(side = 0, {old}, {new})");
                format!("if(schema_of_variant({variant}) = 'STRING', to_json({variant}), {member})")
            }
        }
    }

    /// What `seq` is for the change with this sequence number.
    pub fn seq_of(&self, number: &str) -> String {
        if self.format.is_none() { format!("2 * {number}") } else { number.to_owned() }
    }
}

fn select(selected: &[String], source: &str) -> String {
    format!("  SELECT {}\n  FROM (\n    {source})", selected.join(",\n    "))
}

fn number_in(path: &str) -> String {
    format!("TRY_CAST(regexp_extract({path}, '([0-9]{{15}})[.][a-z]+$', 1) AS BIGINT)")
}

/// Globs that together match the names of just these numbers.
fn number_patterns(Range { mut start, end }: Range<u64>) -> Vec<String> {
    let mut patterns = Vec::new();
    while start < end {
        let is_whole = |free: &u32| start.is_multiple_of(10u64.pow(*free)) && start + 10u64.pow(*free) <= end;
        let free = (0..15).rfind(is_whole).unwrap_or(0);
        let (block, free) = (10u64.pow(free), free as usize);
        let digit = start / block % 10;
        let blocks = (10 - digit).min((end - start) / block);
        let fixed = &format!("{start:015}")[..14 - free];
        patterns.push(format!("{fixed}[{digit}-{}]{}", digit + blocks - 1, "?".repeat(free)));
        start += blocks * block;
    }
    patterns
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn the_patterns_match_just_their_range(start in 1..1200u64, length in prop_oneof![1..1200u64, Just(END)]) {
            let numbers = start..END.min(start + length);
            let pattern = regex::Regex::new(&format!("^({})$", number_patterns(numbers.clone()).join("|").replace('?', "."))).unwrap();
            for number in [0, start - 1, start, start + 10, start + 100, numbers.end - 1, numbers.end, END - 1] {
                prop_assert_eq!(pattern.is_match(&format!("{number:015}")), numbers.contains(&number));
            }
        }
    }
}
