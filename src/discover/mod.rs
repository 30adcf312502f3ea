//! `init`: finds personal data by name and by sampled content, and proposes a config.
//!
//! ```text
//! sample ─▶ evidence ─▶ role (a table) ─▶ verdict (a column) ─▶ decision (columns that join) ─▶ render
//! ```
//!
//! `update` runs the same scan for the columns of an existing config that have no rule. For a replica, `replica`
//! revises the verdicts and supplies the masks. `references` suggests the foreign keys that the database lacks.

pub(crate) mod case;
mod category;
mod choice;
mod classifier;
pub(crate) mod content;
mod decision;
mod document;
pub(crate) mod evidence;
mod finding;
mod groups;
mod identify;
mod joins;
pub(crate) mod names;
mod obstacles;
mod references;
mod render;
mod replica;
pub(crate) mod role;
mod sample;
mod update;
mod values;

use std::fmt::{self, Display};

pub use category::Category;
use decision::{Decision, ProposedAction, Scan};
use evidence::TableEvidence;
use finding::Classification;
pub use identify::IdentifyRule;
pub use names::category_by_name;
use obstacles::LeftOut;
pub use update::{Update, UpdateRequest, update};
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result, counted, suggest};
use walmask_core::event::{RelationKind, Table};
use walmask_core::policy::Selection;
use walmask_postgres::Sql;
use walmask_postgres::catalog::{self, Listed};

/// What a config is proposed for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    /// Any reader of the data. What no mask suits is omitted.
    #[default]
    Analysis,
    /// A database that the application runs on.
    Replica,
}

impl Purpose {
    /// Whether each table is to get no rows.
    fn emptied(self, tables: &[Table]) -> Vec<bool> {
        match self {
            Self::Analysis => vec![false; tables.len()],
            Self::Replica => replica::emptied(tables),
        }
    }
}

/// Its `Display` is the config.
pub struct Proposal {
    purpose: Purpose,
    /// The patterns that narrowed the scan, if any did.
    selected: Vec<String>,
    tables: Vec<ProposedTable>,
    references: Vec<references::Suggestion>,
    left_out: Vec<LeftOut>,
    pub warnings: Vec<Diagnostic>,
}

struct ProposedTable {
    table: Table,
    note: String,
    is_emptied: bool,
    /// Parallel to the table's columns.
    decisions: Vec<Vec<Decision>>,
}

/// The number of tables, and then numbers of columns.
#[derive(Default)]
pub struct Totals {
    pub tables: usize,
    pub kept: usize,
    pub masked: usize,
    pub omitted: usize,
    pub to_review: usize,
}

/// Scans the tables of `selection`, or all if it names none.
pub async fn propose(
    sql: &Sql,
    selection: &Selection,
    rules: &[IdentifyRule],
    purpose: Purpose,
) -> Result<Proposal, Failure> {
    let doing = "read the catalog";
    sql.execute(doing, "begin isolation level repeatable read read only").await?;
    let listed = catalog::list_with_views(sql, selection).await?;
    let described = catalog::describe(sql, &select(&listed, selection)?).await?;
    let role: String = sql.query_one(doing, "select current_user::text", &[]).await?.get(0);
    sql.execute(doing, "commit").await?;

    let (mut tables, mut left_out, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for table in described {
        if let Some(out) = obstacles::left_out(&table, &role) {
            let message = format!("{} is left out: {}", table.name, out.reason);
            let remedy = "to include it, see `except` in the config";
            warnings.extend(
                (!table.from_extension).then(|| Diagnostic::warning(Code::TableLeftOut, message, remedy)),
            );
            left_out.push(out);
        } else {
            tables.push(table);
        }
    }

    let (samples, classifications) = classify(sql, &tables, rules, purpose).await?;
    warnings.extend(tables.iter().zip(&samples).filter_map(|(table, seen)| not_sampled(table, seen)));
    let decisions =
        Scan { tables: &tables, samples: &samples, classifications: &classifications, purpose }.decide();
    let references = references::suggest(sql, &tables, &samples, &decisions).await?;
    let emptied = purpose.emptied(&tables);
    let notes = tables.iter().zip(&samples).map(|(table, seen)| match table.kind {
        RelationKind::Table => sample_note(seen),
        kind => format!(
            "{}. It is {}, which only `walmask copy` reads: run `walmask check --copy`",
            sample_note(seen),
            kind.name()
        ),
    });
    let notes: Vec<_> = notes.collect();
    let tables = tables.into_iter().zip(notes).zip(decisions).zip(emptied);
    Ok(Proposal {
        purpose,
        selected: selection.tables.iter().map(|pattern| pattern.text.clone()).collect(),
        tables: tables
            .map(|(((table, note), decisions), is_emptied)| ProposedTable {
                table,
                note,
                is_emptied,
                decisions,
            })
            .collect(),
        references,
        left_out,
        warnings,
    })
}

/// Samples each table, and judges each column by itself.
async fn classify(
    sql: &Sql,
    tables: &[Table],
    rules: &[IdentifyRule],
    purpose: Purpose,
) -> Result<(Vec<TableEvidence>, Vec<Vec<Classification>>)> {
    let mut samples = Vec::new();
    for table in tables {
        samples.push(sample::sample(sql, table, rules).await?);
    }
    let classifications = judge(tables, &samples, rules, purpose);
    Ok((samples, classifications))
}

fn judge(
    tables: &[Table],
    samples: &[TableEvidence],
    rules: &[IdentifyRule],
    purpose: Purpose,
) -> Vec<Vec<Classification>> {
    let judged = tables.iter().zip(samples).zip(role::roles(tables, samples));
    judged.map(|((table, seen), role)| classifier::classifier(table, seen, role, rules, purpose)).collect()
}

fn sample_note(evidence: &TableEvidence) -> String {
    match (&evidence.failure, evidence.rows) {
        (Some(failure), _) => format!("Judged by names alone: {failure}"),
        (None, None) => "Judged by names and types".to_owned(),
        (None, Some(0)) => "No rows to sample".to_owned(),
        (None, Some(rows)) => format!("{} sampled", counted(rows as u64, "row")),
    }
}

fn not_sampled(table: &Table, evidence: &TableEvidence) -> Option<Diagnostic> {
    let message = format!("{} is judged by its names alone: {}", table.name, evidence.failure.as_ref()?);
    Some(Diagnostic::warning(
        Code::NotSampled,
        message,
        "review its rule, or remove that and run `init` again",
    ))
}

fn select<'a>(listed: &'a [Listed], selection: &Selection) -> Result<Vec<&'a Listed>, Failure> {
    let roots = || listed.iter().filter(|table| !table.is_partition);
    if listed.is_empty() {
        let remedy = "check the database's name in the URL; name any views and foreign tables with --tables";
        return Err(Diagnostic::error(Code::UnknownTable, "the database has no tables", remedy).into());
    }
    let unmatched =
        selection.tables.iter().filter(|pattern| !roots().any(|table| pattern.matches(&table.name)));
    let problems = unmatched.map(|pattern| {
        let names: Vec<_> = roots().map(|table| table.name.to_string()).collect();
        let remedy =
            suggest(&pattern.text, names.iter().map(String::as_str), "correct it, or leave out --tables");
        let remedy = if pattern.is_literal() {
            remedy
        } else {
            format!("{remedy}; a view or a foreign table must be named")
        };
        Diagnostic::error(Code::UnknownTable, format!("no table matches `{}`", pattern.text), remedy)
    });
    Failure::check(problems.collect())?;
    Ok(roots().filter(|table| selection.tables.is_empty() || selection.includes(table.lineage())).collect())
}

impl Proposal {
    pub fn totals(&self) -> Totals {
        let columns = self.tables.iter().flat_map(|table| &table.decisions);
        Totals::of(self.tables.len(), columns)
    }
}

impl Totals {
    /// A column with no decision counts as omitted.
    fn of<'a>(tables: usize, columns: impl Iterator<Item = &'a Vec<Decision>>) -> Self {
        let mut totals = Self { tables, ..Self::default() };
        for decisions in columns {
            totals.to_review += usize::from(decisions.iter().any(|decision| decision.review));
            match decisions.first().map(|decision| &decision.action) {
                Some(ProposedAction::Keep) => totals.kept += 1,
                Some(ProposedAction::Omit) | None => totals.omitted += 1,
                Some(_) => totals.masked += 1,
            }
        }
        totals
    }
}

impl Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tables, kept, masked, omitted, to_review } = self;
        write!(
            f,
            "tables: {tables}; columns kept: {kept}, masked: {masked}, omitted: {omitted}, to review: {to_review}"
        )
    }
}
