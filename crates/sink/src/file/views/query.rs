//! The query of one table's view: from the rows in its files to its current rows.

use super::reading::Files;
use super::values::Spelling;
use super::{Dialect, names};
use crate::Command;
use crate::file::index::{Entry, Span};
use crate::file::layout::END;
use crate::file::shape::{Shape, ShapeColumn};
use crate::format::value_type::{Scalar, ValueType};

/// What a row does to the number of rows that are like it.
const WEIGHT: &str = "CASE op WHEN 'd' THEN -1 WHEN 'u' THEN 0 ELSE 1 END";
const IS_CURRENT: &str = "file_no >= first_file AND file_no < until_file";
const AGAIN: &str = "so create the view again with `walmask views`";

pub struct ViewColumn<'a> {
    pub own: &'a ShapeColumn,
    pub name: String,
    /// That of the column with its unfit values, if it has had any.
    pub text_name: Option<String>,
    pub is_key: bool,
}

pub struct Query<'a> {
    pub columns: Vec<ViewColumn<'a>>,
    files: &'a Files<'a>,
    entry: &'a Entry,
    span: &'a Span,
    /// The entry's, in the index.
    entry_key: &'a str,
    dialect: Dialect,
}

impl<'a> Query<'a> {
    pub fn new(files: &'a Files<'a>, entry: &'a Entry, span: &'a Span, entry_key: &'a str) -> Self {
        let (own, key) = span.shapes().next_back().map_or((&[][..], &[][..]), |it| (&it.columns, &it.key));
        let has_unfit = |name| span.shapes().any(|it| it.column(name).is_some_and(|it| it.has_unfit));
        let texts: Vec<_> =
            own.iter().map(|it| has_unfit(&it.name).then(|| format!("{}__text", it.name))).collect();
        let wanted: Vec<_> =
            own.iter().map(|it| &*it.name).chain(texts.iter().flatten().map(|it| &**it)).collect();
        let mut names = names::distinct(&wanted, str::to_owned);
        let mut text_names = names.split_off(own.len()).into_iter();
        let columns = own.iter().zip(names).zip(&texts).map(|((own, name), text)| ViewColumn {
            own,
            name,
            text_name: text.as_ref().and_then(|_| text_names.next()),
            is_key: key.contains(&own.name),
        });
        Self { columns: columns.collect(), files, entry, span, entry_key, dialect: files.dialect }
    }

    pub fn sql(&self) -> String {
        let mut steps = vec![self.index_entry()];
        let outputs = self.outputs();
        let select = |list: Vec<String>| format!("SELECT\n  {}", list.join(",\n  "));
        // A reader may skip `bounds` where it finds no files, which is when its checks matter most.
        let checks = format!(
            "{}\nFROM bounds WHERE first_file < 0",
            select(
                outputs.iter().map(|(name, _, it)| format!("{} AS {name}", self.dialect.null(*it))).collect()
            )
        );
        if self.is_without_files() {
            return format!("WITH {},\nbounds AS (\n{}\n)\n{checks}", steps.join(",\n"), self.bounds(false));
        }
        steps.push(self.stored_rows());
        steps.push(format!("bounds AS (\n{}\n)", self.bounds(true)));
        steps.push(format!("changes AS (\n{}\n)", self.changes()));
        let has_key = self.columns.iter().any(|column| column.is_key);
        let is_recursive = self.files.command == Command::Run && self.any_shape(|it| it.has_partial_moves);
        let rows = match self.files.command {
            Command::Copy if self.entry.is_incremental => self.last_increments(),
            Command::Copy => "  SELECT * FROM changes".to_owned(),
            Command::Run if is_recursive => {
                steps.push(self.lineage());
                self.last_changes("traced", "origin")
            }
            Command::Run if has_key => self.last_changes("changes", &self.list(|it| it.is_key)),
            Command::Run => self.counted_rows(),
        };
        steps.push(format!("current_rows AS (\n{rows}\n)"));
        format!(
            "WITH {}{}\n{}\nFROM current_rows\nUNION ALL\n{checks}",
            if is_recursive { "RECURSIVE " } else { "" },
            steps.join(",\n"),
            select(outputs.iter().map(|(name, value, _)| format!("{value} AS {name}")).collect()),
        )
    }

    /// Spark refuses a query of a folder that does not exist.
    fn is_without_files(&self) -> bool {
        self.dialect == Dialect::Spark && self.span.files == 0
    }

    fn any_shape(&self, holds: impl Fn(&Shape) -> bool) -> bool {
        self.span.shapes().any(holds)
    }

    fn error(&self, what: &str) -> String {
        self.dialect.error(&format!("{} {what}", self.entry.table))
    }

    /// The table's entry, as the index has it when the query runs.
    fn index_entry(&self) -> String {
        let (dialect, file) = (self.dialect, self.dialect.glob(&self.files.index_file));
        let index = match dialect {
            Dialect::DuckDb => format!("(SELECT content AS value FROM read_text({}))", dialect.text(&file)),
            Dialect::Spark => format!("text.{}", dialect.identifier(&file)),
        };
        let entry = self.extract("value", &format!("tables.{}", self.entry_key));
        format!(
            "index_entry AS {}(\n  SELECT max({entry}) AS entry FROM {index}\n)",
            dialect.pick("MATERIALIZED ", "")
        )
    }

    fn extract(&self, json: &str, path: &str) -> String {
        format!("{}({json}, '$.{path}')", self.dialect.pick("json_extract_string", "get_json_object"))
    }

    /// Each use of them must find the same files, and DuckDB would list the folder anew. It checks the index first, so
    /// that it does not fail on a file of a later shape with an error of its own.
    fn stored_rows(&self) -> String {
        let rows = self.files.rows(self.span, &self.columns);
        match self.dialect {
            Dialect::DuckDb => format!(
                "stored AS MATERIALIZED (\n  SELECT found.* FROM (\n{rows}) AS found CROSS JOIN (\n{})\n  WHERE {IS_CURRENT}\n)",
                self.bounds(false)
            ),
            Dialect::Spark => format!("stored AS (\n{rows}\n)"),
        }
    }

    /// Which rows count. All its checks are in one expression, since Spark hides the errors of stages that fail together.
    fn bounds(&self, counts_files: bool) -> String {
        let dialect = self.dialect;
        let number = |path: &str| format!("CAST({} AS BIGINT)", self.extract("entry", path));
        let (first, last) = (number("current.first"), number("current.last"));
        let mut failures = vec![
            (
                format!(
                    "{} IS DISTINCT FROM {}",
                    self.extract("entry", "stamp"),
                    dialect.text(&self.entry.stamp)
                ),
                format!("has changed, {AGAIN}"),
            ),
            (
                format!("{} IS NOT NULL", self.extract("entry", "is_left_out")),
                "is dropped, renamed, suspended or no longer selected".to_owned(),
            ),
        ];
        if self.is_without_files() {
            failures.push((
                format!("{} > 0", number("current.files")),
                format!("has got its first files, {AGAIN}"),
            ));
        }
        let mut found = String::new();
        if counts_files {
            // Those that were read. Another listing could find a file that came too late for `stored`.
            let distinct = dialect.pick("list(DISTINCT file_no)", "collect_set(file_no)");
            found = format!(", (SELECT {distinct} AS numbers FROM stored)");
            let (size, lambda) = dialect.pick(("len", "lambda e:"), ("size", "e ->"));
            failures.push((
                format!(
                    "coalesce({size}(filter(numbers, {lambda} e BETWEEN {first} AND {last})), 0) < {}",
                    number("current.files_with_rows")
                ),
                "lacks files of its last whole copy, which are deleted or just being put in place".to_owned(),
            ));
        }
        let failures: String = failures
            .iter()
            .map(|(case, what)| format!("    WHEN {case}\n      THEN {}\n", self.error(what)))
            .collect();
        let until = match self.files.command {
            // Later files are those of the next copy.
            Command::Copy => format!("{last} + 1"),
            Command::Run => format!("coalesce({}, {END})", number("until")),
        };
        format!(
            "  SELECT CASE\n{failures}    ELSE {first} END AS first_file,\n    {until} AS until_file,\n    {} AS after_seq\n  \
             FROM index_entry{found}",
            self.files.seq_of(&number("current.after")),
        )
    }

    fn changes(&self) -> String {
        let rows = "SELECT stored.* FROM stored CROSS JOIN bounds";
        match self.files.command {
            Command::Copy => format!("  {rows} WHERE {IS_CURRENT}"),
            Command::Run => format!(
                "  {rows} WHERE CASE\n    WHEN NOT ({IS_CURRENT}) OR seq <= after_seq THEN false\n    \
                 WHEN op = 't' THEN {}\n    ELSE true END",
                self.error(&format!("is written by another shard or has just been truncated, {AGAIN}"))
            ),
        }
    }

    /// The names in `stored` of the columns that `is_wanted`.
    fn stored(&self, is_wanted: impl Fn(&ViewColumn<'_>) -> bool) -> Vec<(String, &ViewColumn<'a>)> {
        let mut found = Vec::new();
        for (index, column) in self.columns.iter().enumerate().filter(|(_, it)| is_wanted(it)) {
            found.push((format!("c{index}"), column));
            if column.text_name.is_some() && self.files.spelling().is_none() {
                found.push((format!("x{index}"), column));
            }
        }
        found
    }

    fn list(&self, is_wanted: impl Fn(&ViewColumn<'_>) -> bool) -> String {
        self.stored(is_wanted).into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ")
    }

    /// Keeps a NULL, as DuckDB's `max_by` does not.
    fn last_by(&self, value: &str, order: &str) -> String {
        format!("{}({value}, {order})", self.dialect.pick("arg_max_null", "max_by"))
    }

    fn shared_key(&self) -> String {
        self.error("has rows that share a key in the files, so deliver its whole key, with a mask that keeps it unique")
    }

    fn last_increments(&self) -> String {
        let last = self
            .stored(|_| true)
            .into_iter()
            .map(|(name, _)| format!("{} AS {name}", self.last_by(&format!("changes.{name}"), "file_no")));
        let key: Vec<_> =
            self.stored(|it| it.is_key).iter().map(|(name, _)| format!("changes.{name}")).collect();
        format!(
            "  SELECT {}\n  FROM changes GROUP BY {}\n  HAVING CASE WHEN count(*) > count(DISTINCT file_no) THEN {} ELSE true END",
            last.collect::<Vec<_>>().join(",\n    "),
            key.join(", "),
            self.shared_key(),
        )
    }

    /// Each column of a row has the last value that was sent for it.
    fn last_changes(&self, changes: &str, row: &str) -> String {
        let last = self.stored(|_| true).into_iter().map(|(name, column)| {
            let is_unchanged = format!("array_contains(unchanged, {})", self.dialect.text(&column.own.name));
            let last = self.last_by(&name, "seq");
            format!("{last} FILTER (WHERE op <> 'd' AND {is_unchanged} IS NOT TRUE) AS last_{name}")
        });
        let names: Vec<_> =
            self.stored(|_| true).iter().map(|(name, _)| format!("last_{name} AS {name}")).collect();
        format!(
            "  SELECT {} FROM (\n    SELECT {} AS last_op, sum({WEIGHT}) AS copies,\n      {}\n    FROM {changes} GROUP BY {row})\n  \
             WHERE CASE WHEN copies > 1 OR copies = 1 AND last_op = 'd'\n    THEN {}\n    ELSE last_op <> 'd' END",
            names.join(", "),
            self.last_by("op", "seq"),
            last.collect::<Vec<_>>().join(",\n      "),
            self.shared_key(),
        )
    }

    /// A row that changes its key may keep a value that was sent under any of its earlier keys. Its time under one key
    /// is a life, named by the `seq` of its insert, and `origin` is its first life.
    fn lineage(&self) -> String {
        format!(
            "lives AS (\n  SELECT *, max(CASE WHEN op IN ('c', 'r') THEN seq END) OVER (PARTITION BY {} ORDER BY seq) AS life \
             FROM changes\n),\n\
             moves AS (\n  SELECT arrival.life, departure.life AS former FROM lives AS arrival\n  \
             JOIN lives AS departure ON departure.seq = arrival.seq - 1 AND departure.op = 'd'\n  \
             WHERE arrival.op = 'c' AND {}(arrival.unchanged) > 0\n),\n\
             origins(life, first_life){} AS (\n  \
             SELECT life, former FROM moves WHERE NOT EXISTS (SELECT 1 FROM moves AS earlier WHERE earlier.life = moves.former)\n  \
             UNION ALL\n  SELECT moves.life, origins.first_life FROM moves JOIN origins ON moves.former = origins.life\n),\n\
             traced AS (\n  SELECT lives.*, coalesce(first_life, lives.life) AS origin FROM lives \
             LEFT JOIN origins ON origins.life = lives.life\n)",
            self.list(|it| it.is_key),
            self.dialect.pick("len", "size"),
            self.dialect.pick("", " MAX RECURSION LEVEL 1000"),
        )
    }

    /// Without a key, a row is there as many times as it was inserted and not deleted.
    fn counted_rows(&self) -> String {
        let (dialect, all) = (self.dialect, self.list(|_| true));
        let unmatched = self.error("has no key, and a change that matches none of its rows, so resync it");
        let unfit = if self.any_shape(|it| it.has_old_rows) { "op = 'u'" } else { "op IN ('u', 'd')" };
        format!(
            "  SELECT {all}, {} AS copy_no FROM (\n    \
             SELECT {all}, CAST(sum(CASE WHEN {unfit} THEN {unmatched} ELSE {WEIGHT} END) AS BIGINT) AS copies\n    \
             FROM changes GROUP BY {all})\n  WHERE CASE WHEN copies < 0 THEN {unmatched} ELSE copies > 0 END",
            dialect.pick("unnest(range(copies))", "explode(sequence(1, copies))"),
        )
    }

    /// The name, the value and the type of each of the view's columns.
    fn outputs(&self) -> Vec<(String, String, ValueType)> {
        let (dialect, spelling) = (self.dialect, self.files.spelling());
        let (mut outputs, mut texts) = (Vec::new(), Vec::new());
        for (index, column) in self.columns.iter().enumerate() {
            let (cell, own_type) = (format!("c{index}"), column.own.value_type);
            let value_type = spelling.map_or(own_type, |it| it.view_type(own_type));
            let typed =
                |text: &str| spelling.map_or_else(|| text.to_owned(), |it| it.typed(dialect, text, own_type));
            let mut value = typed(&cell);
            if let Some(name) = &column.text_name {
                let is_unfit = |it: Spelling| match value_type == own_type {
                    true => it.is_unfit(dialect, &cell, own_type),
                    false => "false".to_owned(),
                };
                let text = spelling
                    .map_or(format!("x{index}"), |it| format!("CASE WHEN {} THEN {cell} END", is_unfit(it)));
                value = format!(
                    "CASE WHEN ({text}) IS NULL THEN {value}{} END",
                    self.infinity(&text, value_type)
                );
                texts.push((dialect.identifier(name), text, ValueType::TEXT));
            }
            outputs.push((dialect.identifier(&column.name), value, value_type));
        }
        outputs.extend(texts);
        outputs
    }

    /// DuckDB's dates have it.
    fn infinity(&self, text: &str, value_type: ValueType) -> String {
        let is_moment = matches!(value_type.scalar, Scalar::Date | Scalar::Timestamp { .. });
        if self.dialect == Dialect::Spark || !is_moment || value_type.array_delimiter.is_some() {
            return String::new();
        }
        format!(" WHEN ({text}) LIKE '%infinity' THEN CAST({text} AS {})", self.dialect.type_name(value_type))
    }
}
