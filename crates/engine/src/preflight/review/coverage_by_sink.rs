//! The coverage of each audience, and one that sums them up.

use std::collections::HashMap;

use serde::Serialize;
use walmask_core::policy::Fate;
use walmask_postgres::source::CatalogSnapshot;

use super::Review;
use super::coverage::{ColumnCoverage, Coverage, Spelling, TableCoverage};
use crate::config::Config;

#[derive(Default, Serialize)]
pub struct CoverageBySink {
    /// The most that any sink gets, so that a reader who knows of no sinks misses nothing that leaves.
    #[serde(flatten)]
    pub widest: Coverage,
    /// Empty if all sinks have the same rules and key.
    #[serde(rename = "sinks", skip_serializing_if = "Vec::is_empty")]
    pub audiences: Vec<AudienceCoverage>,
}

#[derive(Serialize)]
pub struct AudienceCoverage {
    pub sinks: Vec<String>,
    #[serde(flatten)]
    pub coverage: Coverage,
}

impl CoverageBySink {
    /// Takes the config and the review of some or all audiences.
    pub fn new<'a>(
        catalog: &CatalogSnapshot,
        reviews: impl IntoIterator<Item = (&'a Config, &'a Review)>,
        spell: Spelling<'_>,
    ) -> Self {
        let mut audiences = Vec::new();
        for (config, review) in reviews {
            let coverage = Coverage::new(catalog, review, &config.sinks, spell);
            if config.recipients.audience.is_everyone() {
                return Self { widest: coverage, audiences };
            }
            audiences.push(AudienceCoverage { sinks: config.sink_names(), coverage });
        }
        let mut versions = HashMap::<_, Vec<_>>::new();
        for table in audiences.iter().flat_map(|it| &it.coverage.tables) {
            versions.entry(&table.table).or_default().push(table);
        }
        let tables = audiences.iter().take(1).flat_map(|it| &it.coverage.tables);
        let widest = tables.filter_map(|it| widest_table(versions.get(&it.table)?)).collect();
        Self { widest: Coverage::of(widest), audiences }
    }
}

/// `versions` are one table's, and so have the same columns.
fn widest_table(versions: &[&TableCoverage]) -> Option<TableCoverage> {
    let leaving: Vec<_> = versions.iter().copied().filter(|it| it.leaves()).collect();
    let mut widest = (*leaving.first().or(versions.first())?).clone();
    for other in &leaving {
        widest.filters.retain(|it| other.filters.contains(it));
        widest.narrowed_by.cascade.retain(|it| other.narrowed_by.cascade.contains(it));
        widest.narrowed_by.references.retain(|it| other.narrowed_by.references.contains(it));
        widest.rows = widest.rows.zip(other.rows).map(|(one, other)| one.max(other));
    }
    widest.suspended = leaving.iter().all(|it| it.suspended) && versions.iter().any(|it| it.suspended);
    widest.left_out = leaving.iter().all(|it| it.left_out) && versions.iter().any(|it| it.left_out);
    for (index, column) in widest.columns.iter_mut().enumerate() {
        let all = || versions.iter().filter_map(|it| it.columns.get(index));
        let watermarks = all().flat_map(|it| it.watermarks.clone()).collect();
        *column = ColumnCoverage { watermarks, ..all().min_by_key(|it| urgency(it))?.clone() };
    }
    Some(widest)
}

/// What leaves raw comes first, and then what waits for a person.
fn urgency(column: &ColumnCoverage) -> u8 {
    match column.fate {
        Fate::Keep => 0,
        Fate::Mask if column.partly_raw => 1,
        Fate::Unlisted => 2,
        Fate::Withheld => 3,
        Fate::Mask => 4,
        Fate::Omit | Fate::Generated | Fate::Unpublished => 5,
    }
}
