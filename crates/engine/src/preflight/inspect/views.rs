//! Tries the views and foreign tables, since the catalog does not show whether a foreign server lets the role in, or
//! whether it may call a view's functions.

use walmask_core::diagnostic::{Diagnostic, Result};
use walmask_core::policy::TableStatus;
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::{Sql, try_query};

use crate::preflight::review::Review;

pub async fn unreadable(sql: &Sql, catalog: &CatalogSnapshot, review: &Review) -> Result<Vec<Diagnostic>> {
    let mut problems = Vec::new();
    for reviewed in review.tables.iter().filter(|it| it.status == TableStatus::Active) {
        let view = catalog.table(reviewed.oid).filter(|table| !table.kind.is_stored());
        if let Some((view, masker)) = view.zip(reviewed.masker.as_ref()) {
            problems.extend(try_query(sql, view, &masker.input).await?.err());
        }
    }
    Ok(problems)
}
