//! Whether the publication can be created, or used as it is.

use std::collections::HashSet;

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::Table;
use walmask_core::policy::{Fate, TableStatus};
use walmask_postgres::source::publication::{self, Publication};

use super::Review;
use super::access::{can_be_published, publishing};
use super::inputs::Inputs;

pub fn publication_problems(inputs: Inputs<'_>, reviews: &[Review]) -> Vec<Diagnostic> {
    let (server, name) = (inputs.server, &inputs.config.source.publication);
    if let Some(publication) = &inputs.catalog.publication {
        let message = format!("publication {name} does not publish {}", publication.skips.join(" or "));
        let partial = Diagnostic::warning(
            Code::PublicationPartial,
            message,
            "use a publication with every kind of change",
        );
        return Some(partial).filter(|_| !publication.skips.is_empty()).into_iter().collect();
    }
    // Also the tables with other problems, so that the statement is still right once those are solved.
    let reviewed = reviews.iter().flat_map(|review| &review.tables);
    let delivered = reviewed.filter(|table| !matches!(table.status, TableStatus::Waiting(_)));
    let delivered =
        delivered.filter(|table| table.fates.iter().any(|fate| !fate.is_unread() && *fate != Fate::Omit));
    let delivered: HashSet<_> = delivered.map(|table| table.oid).collect();
    let mut tables: Vec<_> =
        inputs.catalog.tables.iter().filter(|table| delivered.contains(&table.oid)).collect();
    tables.retain(|table| can_be_published(inputs, table) && inputs.config.owns(&table.name));
    let lack = match tables.iter().find(|table| !table.owned) {
        _ if server.standby => "a standby is read-only".to_owned(),
        _ if !server.may_create => format!("role {} lacks the CREATE privilege on the database", server.user),
        Some(table) => format!("role {} is not the owner of {}", server.user, table.name),
        None => return Vec::new(),
    };
    let message = format!("cannot create publication {name}: {lack}");
    let problem = Diagnostic::error(Code::MissingPrivilege, message, "have an administrator create it");
    vec![problem.with_sql(publishing(inputs, &tables, publication::create_statement(name, &tables)))]
}

/// A shard that made a publication of its own would get round what an administrator has withheld.
pub fn unsharded_problem(
    inputs: Inputs<'_>,
    name: &str,
    unsharded: Option<&Publication>,
) -> Option<Diagnostic> {
    let is_own = inputs.catalog.is_publication_own();
    let withholds = |table: &Table| {
        let member = unsharded.and_then(|publication| publication.members.get(&table.oid));
        member.is_some_and(|member| member.row_filter.is_some() || member.columns.is_some())
    };
    let table = inputs.catalog.tables.iter().find(|table| is_own && withholds(table))?;
    let message = format!(
        "publication {name} withholds rows or columns of {}, and a shard does not read it",
        table.name
    );
    let remedy =
        format!("have an administrator create {} with the same filters", inputs.config.source.publication);
    Some(Diagnostic::error(Code::PublicationUnusable, message, remedy))
}
