//! Up to how many rows an incremental table has a digest of each, given that one checkpoint holds those of all.

use walmask_core::event::RelationKind;

/// Of all tables together.
const BUDGET: usize = 5_000_000;
/// Beyond this many rows, transaction ids serve a table better.
const SMALL: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DigestBudget {
    pub table: usize,
    /// Views of both kinds and foreign tables have nothing but digests, so they share all that the tables leave.
    pub view: usize,
}

impl DigestBudget {
    /// Takes the kind of each incremental table.
    pub fn share(kinds: &[RelationKind]) -> Self {
        let tables = kinds.iter().filter(|it| **it == RelationKind::Table).count();
        let table = SMALL.min(BUDGET / kinds.len().max(1));
        Self { table, view: (BUDGET - tables * table) / (kinds.len() - tables).max(1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_share_what_the_tables_leave() {
        for (tables, views, table, view) in [
            (0, 1, 100_000, 5_000_000),
            (10, 2, 100_000, 2_000_000),
            (0, 10, 100_000, 500_000),
            (99, 1, 50_000, 50_000),
        ] {
            let kinds = [vec![RelationKind::Table; tables], vec![RelationKind::View; views]].concat();
            assert_eq!(DigestBudget::share(&kinds), DigestBudget { table, view });
        }
    }
}
