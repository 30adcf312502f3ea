//! Keeps a view from letting out what the rules hold back in the tables that it reads.

use std::collections::{BTreeSet, HashMap};

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{ColumnOrigin, Oid, Table, TableColumn};
use walmask_core::policy::{ColumnRecord, Fate, Rule, RuleMatch, TableRules, Unlisted};

use super::candidate::Candidate;
use super::inputs::Inputs;
use super::reach::Reach;

pub fn check(inputs: Inputs<'_>, reach: &Reach, candidates: &mut [Candidate<'_>]) {
    let is_view = |it: &Candidate<'_>| it.table.derivation != <_>::default() && it.is_wanted();
    for place in 0..candidates.len() {
        if is_view(&candidates[place]) {
            let review = ViewReview::new(inputs, reach, candidates, place);
            let (verdicts, row_problem) = (review.verdicts(), review.row_problem());
            let Candidate { record, problems, .. } = &mut candidates[place];
            let columns = record.columns.iter_mut().filter(|it| it.dropped_by.is_none());
            for (column, (accepted, problem)) in columns.zip(verdicts) {
                (column.made_of, column.is_opaque) = (accepted.columns, accepted.is_opaque);
                problems.extend(problem);
            }
            problems.extend(row_problem);
        }
    }
}

/// What a view's column is made of, as far as that does not leave as it is.
#[derive(Default)]
struct HiddenSources {
    columns: BTreeSet<String>,
    is_opaque: bool,
}

impl HiddenSources {
    /// One that `other` lacks, to complete "is made of …".
    fn beyond<'s>(&'s self, other: &'s Self) -> Option<String> {
        let column = self.columns.difference(&other.columns).next();
        column.map(|it| format!("{it}, which does not leave as it is")).or_else(|| {
            let anything = "a function or a system catalog that may give any hidden value";
            (self.is_opaque && !other.is_opaque).then(|| anything.to_owned())
        })
    }
}

/// A relation whose rows a view may show: one that it reads, or an heir of that. It need not be selected.
struct Base<'a> {
    table: &'a Table,
    rules: TableRules<'a>,
    is_excepted: bool,
    selected: Option<&'a Candidate<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Protection {
    Masked,
    KeptIn,
}

impl Base<'_> {
    fn protection(&self, name: &str) -> Option<Protection> {
        match self.fate(self.table.column(name)?) {
            Fate::Keep => None,
            Fate::Mask => Some(Protection::Masked),
            // It may be made of any other column.
            Fate::Generated => {
                self.table.columns.iter().any(|it| stays_in(self.fate(it))).then_some(Protection::KeptIn)
            }
            _ => Some(Protection::KeptIn),
        }
    }

    /// For a table that is not selected, the one that it would have.
    fn fate(&self, column: &TableColumn) -> Fate {
        if let Some(fate) = self.selected.and_then(|it| it.fate(&column.name)) {
            return fate;
        }
        // Where no rule lists a table's columns, the view's own rules are all that was said of them.
        let is_listed =
            self.rules.rules.iter().any(|it| !it.keep.is_empty() || it.selection.names(&self.table.name));
        match self.rules.rule_match(&column.name) {
            RuleMatch::Mask => Fate::Mask,
            found if found == RuleMatch::Omit || self.is_excepted => Fate::Omit,
            _ if column.generated => Fate::Generated,
            RuleMatch::Silent if is_listed && self.rules.unlisted != Unlisted::Keep => Fate::Unlisted,
            _ => Fate::Keep,
        }
    }
}

fn stays_in(fate: Fate) -> bool {
    !matches!(fate, Fate::Keep | Fate::Generated)
}

struct ViewReview<'a> {
    inputs: Inputs<'a>,
    reach: &'a Reach,
    view: &'a Candidate<'a>,
    candidates: &'a [Candidate<'a>],
    /// The rules that single the view out. Only they show that someone has thought about it.
    own_rules: Vec<&'a Rule>,
    /// By the root of the relation that it reads.
    bases: HashMap<Oid, Vec<Base<'a>>>,
}

impl<'a> ViewReview<'a> {
    fn new(inputs: Inputs<'a>, reach: &'a Reach, candidates: &'a [Candidate<'a>], place: usize) -> Self {
        let (view, rules, catalog) = (&candidates[place], &inputs.rule_config.rules, inputs.catalog);
        let base = |table: &'a Table| Base {
            table,
            rules: rules.for_table(table.lineage()),
            is_excepted: table.lineage().any(|it| inputs.config.source.selection.excepts(it)),
            selected: candidates.iter().find(|it| it.table.oid == table.oid),
        };
        let known = || catalog.tables.iter().chain(&catalog.other_bases);
        let bases = view.table.derivation.bases.iter().filter_map(|read| {
            let root = known().find(|it| it.oid == read.root)?;
            Some((
                read.root,
                known().filter(|it| it.lineage().any(|it| *it == root.name)).map(base).collect(),
            ))
        });
        let mut own_rules = rules.for_table(view.table.lineage()).rules;
        own_rules.retain(|rule| rule.selection.names(&view.table.name));
        Self { inputs, reach, view, candidates, own_rules, bases: bases.collect() }
    }

    /// For each column, what is accepted from now on, and what is wrong.
    fn verdicts(&self) -> Vec<(HiddenSources, Option<Diagnostic>)> {
        let view = self.view.table;
        let verdict = |(column, fate): (&TableColumn, &Fate)| {
            if !fate.leaves() {
                return <_>::default();
            }
            let (sources, earlier) = (self.sources(column), self.accepted_sources(column, *fate));
            let problem = match fate {
                Fate::Keep => self.column_problem(column, &sources, earlier.as_ref()),
                // A mask such as `scrub` was chosen for what the column held, and may let other values through.
                _ => self.growth(column, &sources, earlier.as_ref()),
            };
            // A view that is only left out is stored all the same.
            let is_refused = problem.as_ref().is_some_and(Diagnostic::is_error);
            let accepted = if is_refused { earlier.unwrap_or_default() } else { sources };
            (accepted, problem.map(|it| it.in_column(&view.name, &column.name)))
        };
        view.columns.iter().zip(&self.view.fates).map(verdict).collect()
    }

    /// Each with its full name.
    fn protected_origins(&self, column: &TableColumn) -> Vec<(&ColumnOrigin, Protection, String)> {
        let mut found = Vec::new();
        for origin in self.view.table.derivation.origins_of(column.number) {
            for base in self.bases.get(&origin.base).into_iter().flatten() {
                let name = &origin.base_column;
                found.extend(base.protection(name).map(|it| (origin, it, base.table.name.column(name))));
            }
        }
        found
    }

    fn sources(&self, column: &TableColumn) -> HiddenSources {
        HiddenSources {
            columns: self.protected_origins(column).into_iter().map(|(.., name)| name).collect(),
            is_opaque: self.view.table.derivation.opaque.contains(&column.number) && self.hides_anything(),
        }
    }

    /// Gives `None` if it did not leave. It goes by names, since a view is often dropped and made anew.
    fn accepted_sources(&self, column: &TableColumn, fate: Fate) -> Option<HiddenSources> {
        let records = self.inputs.accepted?.tables.iter().filter(|it| it.name == self.view.table.name);
        // A mask for a column that was plainly kept is chosen for what that holds now.
        let is_newly_masked = |it: &ColumnRecord| {
            (it.fate, fate) == (Some(Fate::Keep), Fate::Mask) && it.made_of.is_empty() && !it.is_opaque
        };
        let is_same = |it: &&ColumnRecord| {
            it.name.as_ref() == Some(&column.name)
                && it.fate.is_some_and(Fate::leaves)
                && !is_newly_masked(it)
        };
        let kept = records.flat_map(|it| it.live_columns()).find(is_same)?;
        Some(HiddenSources { columns: kept.made_of.clone(), is_opaque: kept.is_opaque })
    }

    fn column_problem(
        &self,
        column: &TableColumn,
        sources: &HiddenSources,
        earlier: Option<&HiddenSources>,
    ) -> Option<Diagnostic> {
        let view = &self.view.table.name;
        let name = view.column(&column.name);
        let mut origins = self.protected_origins(column).into_iter();
        if let Some((.., origin)) = origins.find(|(it, how, _)| it.is_direct && *how == Protection::Masked) {
            let message = format!("{name} is kept, but has the values of {origin}, which is masked");
            return Some(Diagnostic::error(Code::HiddenValue, message, "mask or omit it too"));
        }
        let message = format!("{name} is kept, but is made of {}", sources.beyond(&<_>::default())?);
        // `init` names every kept column once, and the view may have been redefined since. Only a person names one twice.
        let names_it = |rule: &&&Rule| rule.keep.iter().any(|it| it.is_literal() && it.matches(&column.name));
        if self.own_rules.iter().filter(names_it).count() < 2 {
            let remedy = format!(
                "mask or omit it; if it may leave as it is, confirm that by naming it in `keep` in two rules that name {view}"
            );
            return Some(Diagnostic::error(Code::HiddenValue, message, remedy));
        }
        let warning =
            || Diagnostic::warning(Code::HiddenValue, message, "mask or omit it, unless it is harmless");
        Some(self.growth(column, sources, earlier).unwrap_or_else(warning))
    }

    fn growth(
        &self,
        column: &TableColumn,
        sources: &HiddenSources,
        earlier: Option<&HiddenSources>,
    ) -> Option<Diagnostic> {
        let new = sources.beyond(earlier?).filter(|_| !self.inputs.accept_change)?;
        let name = self.view.table.name.column(&column.name);
        let remedy = "see that its rule hides what it must, and copy once with --accept-change";
        Some(Diagnostic::error(
            Code::HiddenValue,
            format!("{name} is since the last copy also made of {new}"),
            remedy,
        ))
    }

    fn hides_anything(&self) -> bool {
        let Inputs { config, rule_config, .. } = self.inputs;
        // The columns that such a rule leaves out are not known here.
        let names_unselected = |rule: &Rule| {
            let mut names = rule.selection.tables.iter().filter(|it| it.is_literal());
            names.any(|name| !self.candidates.iter().any(|it| name.matches(&it.table.name)))
        };
        !config.source.selection.except.is_empty()
            || rule_config.rules.rules.iter().any(|rule| rule.hides() || names_unselected(rule))
            || self.candidates.iter().flat_map(|it| &it.fates).any(|it| stays_in(*it))
    }

    /// A `where` that holds for both is applied to both.
    fn row_problem(&self) -> Option<Diagnostic> {
        let view = self.view.table;
        if self.reach.narrows(view.oid) || self.own_rules.iter().any(|rule| rule.filter.is_some()) {
            return None;
        }
        let is_filtered = |base: &&Base<'_>| {
            let is_lost = |rule: &&Rule| rule.filter.is_some() && !rule.selection.reaches(view.lineage());
            self.reach.narrows(base.table.oid)
                || self.inputs.catalog.row_filter(base.table.oid).is_some()
                || base.rules.rules.iter().any(is_lost)
        };
        let filtered: BTreeSet<_> =
            self.bases.values().flatten().filter(is_filtered).map(|it| &it.table.name).collect();
        let message =
            format!("{} reads every row of {}, of which only some may leave", view.name, filtered.first()?);
        let remedy = "give it a `where` in a rule that names it, or a reference into the subset; \
                      `where = \"true\"` delivers all its rows";
        Some(Diagnostic::error(Code::SubsetBroken, message, remedy).in_table(&view.name))
    }
}
