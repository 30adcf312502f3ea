//! Each column's fate, as `check` and the console report it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use walmask_core::event::{Table, TableName, display_identifier};
use walmask_core::policy::subset::{KeyColumn, Link, Subset};
use walmask_core::policy::{Fate, JsonPath, MaskRule, Plan, Pruning, TableStatus};
use walmask_postgres::source::CatalogSnapshot;
use walmask_sink::settings::SinkSettings;

use super::{Review, ReviewedTable};

/// Gives what to show for a string of the rules.
pub type Spelling<'a> = &'a dyn Fn(&str) -> String;

#[derive(Default, Serialize)]
pub struct Coverage {
    pub tables: Vec<TableCoverage>,
    /// The number of tables, of columns, of columns with each fate, and of masked ones that are partly raw. With a
    /// subset, also of the tables that are narrowed, filtered and whole.
    pub totals: BTreeMap<&'static str, usize>,
}

#[derive(Clone, Serialize)]
pub struct TableCoverage {
    pub table: String,
    pub left_out: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    #[serde(rename = "where")]
    pub filters: Vec<String>,
    /// Only for a table that leaves, to sinks that get a subset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Rows>,
    #[serde(flatten)]
    pub narrowed_by: NarrowedBy,
    pub columns: Vec<ColumnCoverage>,
}

/// Which of a table's rows leave, from the fewest to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Rows {
    Narrowed,
    /// By a `where` of its own, and not by the subset.
    Filtered,
    Whole,
}

/// What makes a table part of a subset.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NarrowedBy {
    /// Those of its `where` conditions that cascade.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cascade: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<FollowedReference>,
}

/// A foreign key or one of the `[[references]]`, spelt as the latter.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FollowedReference {
    pub from: String,
    pub to: String,
    /// The table of `to`.
    pub parent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct ColumnCoverage {
    pub column: String,
    #[serde(rename = "type")]
    pub data_type: String,
    pub fate: Fate,
    pub masks: Vec<String>,
    /// Whether it is masked only in some rows, at some paths, or where a pattern matches.
    pub partly_raw: bool,
    #[serde(flatten)]
    pub document: Option<DocumentCoverage>,
    /// The recipient of each sink that watermarks it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub watermarks: BTreeMap<String, String>,
}

/// What leaves of a JSON column beside what its masks give.
#[derive(Clone, Serialize)]
pub struct DocumentCoverage {
    pub keep_paths: Vec<String>,
    pub rest: &'static str,
}

impl Coverage {
    pub fn new(
        catalog: &CatalogSnapshot,
        review: &Review,
        sinks: &[SinkSettings],
        spell: Spelling<'_>,
    ) -> Self {
        let cover = |it: &ReviewedTable| {
            let coverage = TableCoverage::new(catalog.table(it.oid)?, it, sinks, spell);
            Some(coverage.in_subset(it, &review.subset, spell))
        };
        Self::of(review.tables.iter().filter_map(cover).collect())
    }

    pub(super) fn of(tables: Vec<TableCoverage>) -> Self {
        let mut totals =
            BTreeMap::from(["columns", "keep", "mask", "omit", "unlisted"].map(|name| (name, 0)));
        totals.insert("tables", tables.len());
        let columns = tables.iter().flat_map(|table| &table.columns);
        let partly_raw = columns.clone().filter(|column| column.partly_raw).map(|_| "partly_raw");
        let rows = tables.iter().filter_map(|table| table.rows).map(Rows::name);
        for name in columns.flat_map(|column| ["columns", column.fate.name()]).chain(partly_raw).chain(rows) {
            *totals.entry(name).or_default() += 1;
        }
        Self { tables, totals }
    }
}

impl Rows {
    pub fn name(self) -> &'static str {
        match self {
            Self::Narrowed => "narrowed",
            Self::Filtered => "filtered",
            Self::Whole => "whole",
        }
    }
}

impl TableCoverage {
    pub fn new(table: &Table, reviewed: &ReviewedTable, sinks: &[SinkSettings], spell: Spelling<'_>) -> Self {
        let plan = reviewed.masker.as_ref().map(|masker| &masker.plan);
        let masks = |name: &str| {
            let column = Some(plan?.position(name)?);
            let steps = plan?.steps.iter().filter(|step| step.outputs.contains(&column));
            Some(steps.map(|step| describe(&step.rule, spell)).collect())
        };
        let planned = |name: &str| -> Option<(&Plan, usize)> { plan.zip(plan?.position(name)) };
        let document = |pruning: &Pruning| DocumentCoverage {
            keep_paths: pruning.keep_paths.iter().map(JsonPath::source).map(spell).collect(),
            rest: pruning.rest.name(),
        };
        let columns = table.columns.iter().zip(&reviewed.fates).map(|(column, &fate)| ColumnCoverage {
            column: column.name.clone(),
            data_type: column.data_type.to_string(),
            fate,
            masks: masks(&column.name).filter(|_| fate == Fate::Mask).unwrap_or_default(),
            partly_raw: planned(&column.name).is_some_and(|(plan, it)| plan.is_partly_raw(it)),
            document: planned(&column.name).and_then(|(plan, it)| plan.pruning(it)).map(document),
            watermarks: (sinks.iter())
                .filter_map(|sink| Some((&sink.name, sink.watermark.as_ref()?)))
                .filter(|(_, watermark)| watermark.marks(&table.name, &column.name))
                .map(|(sink, watermark)| (spell(sink), spell(&watermark.recipient)))
                .collect(),
        });
        let filters = plan.iter().flat_map(|plan| &plan.filters);
        Self {
            table: table.name.to_string(),
            left_out: matches!(reviewed.status, TableStatus::Waiting(_) | TableStatus::Suspended(_)),
            suspended: matches!(reviewed.status, TableStatus::Suspended(_)),
            filters: filters.map(|it| spell(it.placed.condition.source())).collect(),
            rows: None,
            narrowed_by: NarrowedBy::default(),
            columns: columns.collect(),
        }
    }

    /// Adds what a subset does to the table.
    pub fn in_subset(self, reviewed: &ReviewedTable, subset: &Subset, spell: Spelling<'_>) -> Self {
        let Some(narrowed) = subset.table(reviewed.oid) else {
            let is_whole = self.filters.iter().all(|it| it.trim() == "true");
            let rows = if is_whole { Rows::Whole } else { Rows::Filtered };
            return Self { rows: (!subset.tables.is_empty() && self.leaves()).then_some(rows), ..self };
        };
        let end = |table: &TableName, columns: &[KeyColumn]| {
            let names: Vec<_> = columns.iter().map(|it| display_identifier(&it.name)).collect();
            format!("{table}({})", names.join(", "))
        };
        let follow = |link: &Link| {
            let parent = &subset.table(link.parent)?.name;
            Some(FollowedReference {
                from: end(&narrowed.name, &link.columns),
                to: end(parent, &link.parent_columns),
                parent: parent.to_string(),
                when: link.when.as_ref().map(|when| spell(when.condition.source())),
            })
        };
        let filters = reviewed.masker.iter().flat_map(|it| &it.plan.filters).map(|it| &it.placed);
        let mut narrowed_by = NarrowedBy {
            cascade: filters.filter(|it| it.cascades).map(|it| spell(it.condition.source())).collect(),
            references: narrowed.links.iter().filter_map(follow).collect(),
        };
        narrowed_by.cascade.sort();
        narrowed_by.references.sort();
        Self { rows: self.leaves().then_some(Rows::Narrowed), narrowed_by, ..self }
    }

    /// Whether any of it is delivered, or will be once it is no longer suspended.
    pub fn leaves(&self) -> bool {
        (!self.left_out || self.suspended) && self.columns.iter().any(|column| column.fate.leaves())
    }
}

fn describe(rule: &MaskRule, spell: Spelling<'_>) -> String {
    let mut text = spell(&rule.mask.title);
    text.extend(rule.mask.guarantee.map(|guarantee| format!(" ({})", guarantee.name())));
    if !rule.paths.is_empty() {
        let paths: Vec<_> = rule.paths.iter().map(|path| spell(path.source())).collect();
        text += &format!(" at {}", paths.join(", "));
    }
    text.extend(rule.when.iter().map(|when| format!(" when {}", spell(when.condition.source()))));
    text
}
