//! How a new version differs from the latest, by column, to explain a registry's refusal.

use super::lineage::{Column, Trail};
use super::version::Version;

/// Each format's pairs of types of which the second can read the first.
const WIDENINGS: [(&str, &str); 9] = [
    ("int", "long"),
    ("int", "float"),
    ("int", "double"),
    ("long", "float"),
    ("long", "double"),
    ("float", "double"),
    ("bytes", "string"),
    ("int32", "int64"),
    ("integer", "number"),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnChange {
    pub column: String,
    pub kind: ChangeKind,
}

/// Those that a registry is most likely to refuse come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Retyped,
    Widened,
    Added,
    Dropped,
    Renamed,
}

/// `new` has a field for each column. The changes are sorted by kind.
pub fn changes(columns: &[Column], trails: &[Trail], new: &Version, latest: &Version) -> Vec<ColumnChange> {
    let mut dropped: Vec<_> = latest.fields.iter().map(Some).collect();
    let mut changes = Vec::new();
    for ((column, trail), new) in columns.iter().zip(trails).zip(&new.fields) {
        let old = trail.first().filter(|it| it.age == 0).and_then(|it| dropped[it.field].take());
        let kind = match old {
            None => ChangeKind::Added,
            Some(old) if old.signature == new.signature && old.name == new.name => continue,
            Some(old) if old.signature == new.signature => ChangeKind::Renamed,
            Some(old) if old.type_name == new.type_name => ChangeKind::Widened,
            Some(old) if WIDENINGS.contains(&(&*old.type_name, &*new.type_name)) => ChangeKind::Widened,
            Some(_) => ChangeKind::Retyped,
        };
        changes.push(ColumnChange { column: column.names[0].clone(), kind });
    }
    let dropped = dropped.into_iter().flatten().map(|field| field.column_name().to_owned());
    changes.extend(dropped.map(|column| ColumnChange { column, kind: ChangeKind::Dropped }));
    changes.sort_by_key(|change| change.kind);
    changes
}

impl ChangeKind {
    /// What follows the column's name in a sentence.
    pub fn predicate(self) -> &'static str {
        match self {
            Self::Retyped | Self::Widened => "has another type",
            Self::Added => "is new",
            Self::Dropped => "is gone",
            Self::Renamed => "has a new name",
        }
    }
}
