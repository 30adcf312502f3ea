//! Finds the columns that have no rule, and the rule that their past calls for, if it calls for one.

use std::ptr;

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Table, TableColumn, TableName};
use walmask_core::policy::{
    Fate, PlacedCondition, Rule, RuleMatch, Selection, TablePattern, TableRules, Unlisted,
};

use super::history::History;
use super::treatment::{Copier, Treatment};
use crate::baseline::Baseline;

pub enum ColumnGap<'a> {
    /// It cannot leave, or is not this update's to decide.
    Outside,
    Ruled(Treatment<'a>),
    /// It needs a rule, and its past says which, for this reason.
    Carried(Treatment<'a>, String),
    /// It needs a rule from the scan.
    Open {
        was_hidden: bool,
    },
}

impl<'a> ColumnGap<'a> {
    pub fn needs_rule(&self) -> bool {
        matches!(self, Self::Carried(..) | Self::Open { .. })
    }

    pub fn treatment(&self) -> Option<&Treatment<'a>> {
        match self {
            Self::Ruled(treatment) | Self::Carried(treatment, _) => Some(treatment),
            Self::Outside | Self::Open { .. } => None,
        }
    }
}

pub struct TableGaps<'a> {
    /// Parallel to the table's columns.
    pub columns: Vec<ColumnGap<'a>>,
    /// Set if the table is left out until a rule names it.
    pub protection: Option<Protection<'a>>,
    /// Whether it is new, and would reach in full the sinks that get only a subset.
    pub is_omitted: bool,
    pub warnings: Vec<Diagnostic>,
}

pub struct Protection<'a> {
    pub former_name: &'a TableName,
    /// Whether none of its rows may leave, as `[source]` left them out or their rules are gone.
    pub is_total: bool,
    /// The `where` conditions that no longer reach it.
    pub filters: Vec<&'a PlacedCondition>,
}

impl TableGaps<'_> {
    pub fn needs_rule(&self) -> bool {
        self.protection.is_some() || self.is_omitted || self.columns.iter().any(ColumnGap::needs_rule)
    }

    /// For a table that is to get no rule. The columns that have one still bind those that join them.
    pub fn ignore(&mut self) {
        self.columns.iter_mut().filter(|it| it.needs_rule()).for_each(|it| *it = ColumnGap::Outside);
        (self.protection, self.is_omitted) = (None, false);
        self.warnings.clear();
    }
}

pub struct GapFinder<'a> {
    pub table: &'a Table,
    pub history: History<'a>,
    pub copier: Copier<'a>,
    pub baseline: Option<&'a Baseline>,
    pub has_state: bool,
    /// A name in `except`, or in a rule that keeps rows in, that the table may have had.
    pub possible_protection: Option<&'a TablePattern>,
    /// Whether the sinks get a subset that does not narrow this table.
    pub is_outside_subset: bool,
}

/// The rules under a table's name, and those under the name that it had.
struct RulesOverTime<'a> {
    now: TableRules<'a>,
    before: TableRules<'a>,
}

impl<'a> GapFinder<'a> {
    /// `fates` are the review's, and `source` is the selection of `[source]`.
    pub fn find(&self, fates: &[Fate], source: &Selection) -> TableGaps<'a> {
        let all = &self.copier.rule_config.rules;
        let rules = RulesOverTime {
            now: all.for_table(self.table.lineage()),
            before: all.for_table(self.history.former_lineage.iter().copied()),
        };
        let protection = self.history.protected_as().map(|former_name| {
            let is_lost =
                |rule: &&Rule| rule.hides() && !rules.now.rules.iter().any(|it| ptr::eq(*it, *rule));
            let lost: Vec<_> = rules.before.rules.iter().copied().filter(is_lost).collect();
            Protection {
                former_name,
                is_total: lost.is_empty() || self.history.former_lineage.iter().any(|it| source.excepts(it)),
                filters: lost.iter().filter_map(|rule| rule.filter.as_deref()).collect(),
            }
        });
        let is_shut = protection.as_ref().is_some_and(|it| it.is_total);
        let mut warnings = Vec::new();
        let columns = self.table.columns.iter().zip(fates).map(|(column, fate)| match fate {
            _ if is_shut => ColumnGap::Outside,
            Fate::Generated | Fate::Unpublished => ColumnGap::Outside,
            _ => self.column(column, *fate, &rules, &mut warnings),
        });
        let mut gaps = TableGaps { columns: columns.collect(), protection, is_omitted: false, warnings };
        if let Some(problem) = self.unreadable_filter(&gaps).or_else(|| self.lost_protection(&gaps)) {
            gaps.ignore();
            gaps.warnings.push(problem);
        } else if self.is_outside_subset
            && gaps.needs_rule()
            && gaps.protection.is_none()
            && self.is_new(&gaps)
        {
            gaps.columns.fill_with(|| ColumnGap::Outside);
            gaps.is_omitted = true;
        }
        gaps
    }

    /// Whether nothing shows that the table is meant to leave. With no record of the past, a rule for any column does.
    fn is_new(&self, gaps: &TableGaps<'_>) -> bool {
        let (name, rules) = (&self.table.name, &self.copier.rule_config.rules.rules);
        let has_past = self.has_state || self.baseline.is_some();
        !self.history.was_admitted()
            && !self.baseline.is_some_and(|it| it.has(name))
            && !rules.iter().any(|rule| rule.selection.names(name))
            && (has_past || gaps.columns.iter().all(|it| it.treatment().is_none()))
    }

    /// A copy of a `where` that reads a column by a former name would keep the pipeline from starting.
    fn unreadable_filter(&self, gaps: &TableGaps<'_>) -> Option<Diagnostic> {
        let Protection { former_name, filters, .. } = gaps.protection.as_ref().filter(|it| !it.is_total)?;
        let has = |name: &str| self.table.columns.iter().any(|it| it.name.eq_ignore_ascii_case(name));
        let read = filters.iter().flat_map(|it| it.condition.columns()).find(|name| !has(name))?;
        let name = &self.table.name;
        let message =
            format!("{name} gets no rules: the `where` of {former_name} reads `{read}`, which it lacks");
        let remedy = "give it a rule with a `where` that fits, and run this again";
        Some(Diagnostic::warning(Code::TableLeftOut, message, remedy))
    }

    /// A table that seems new may be one whose rows were protected under another name. A rule would lift that.
    fn lost_protection(&self, gaps: &TableGaps<'_>) -> Option<Diagnostic> {
        let (name, rules) = (&self.table.name, &self.copier.rule_config.rules.rules);
        let is_known = self.history.is_known()
            || self.baseline.is_some_and(|it| it.has(name))
            || rules.iter().any(|rule| rule.selection.names(name));
        let gone = self.possible_protection.filter(|_| gaps.needs_rule() && !is_known)?;
        let message = format!("{name} gets no rules: it may be `{}`, whose rows are protected", gone.text);
        let remedy = "if it is, write its new name there too; if not, name it with --tables";
        Some(Diagnostic::warning(Code::TableLeftOut, message, remedy).at(&gone.place))
    }

    fn column(
        &self,
        column: &TableColumn,
        fate: Fate,
        rules: &RulesOverTime<'a>,
        warnings: &mut Vec<Diagnostic>,
    ) -> ColumnGap<'a> {
        let own = self.own_treatment(column, fate, &rules.now);
        // A table that is left out has no fates to preserve, and naming it lifts its protection.
        let is_protected = self.history.protected_as().is_some();
        let hidden = self.hidden_before(column, rules).filter(|_| own.is_none() || is_protected);
        let Some((treatment, old_name, reason)) = hidden else {
            return own.map_or_else(|| self.never_hidden_by_rule(column, rules), ColumnGap::Ruled);
        };
        if old_name != column.name && !is_protected && fate.is_hidden() && self.is_read(old_name, &rules.now)
        {
            let name = self.table.name.column(&column.name);
            let message = format!(
                "{name} stays under the rules of its old name, as a condition or a mask reads it by that name"
            );
            let remedy = format!("write its new name wherever the rules have `{old_name}`");
            warnings.push(Diagnostic::warning(Code::ColumnMoved, message, remedy));
            return ColumnGap::Ruled(treatment);
        }
        match (treatment, own) {
            (_, Some(Treatment::Omit)) => ColumnGap::Ruled(Treatment::Omit),
            (Treatment::Mask(former), Some(Treatment::Mask(own))) => match former.beyond(&own) {
                Some(lost) => ColumnGap::Carried(Treatment::Mask(lost), reason),
                None => ColumnGap::Ruled(Treatment::Mask(own)),
            },
            (treatment, _) => ColumnGap::Carried(treatment, reason),
        }
    }

    /// What today's rules say of today's name, if they cover it.
    fn own_treatment(
        &self,
        column: &TableColumn,
        fate: Fate,
        rules: &TableRules<'a>,
    ) -> Option<Treatment<'a>> {
        let name = &column.name;
        // No `keep` covers a column that was hidden under another name.
        let is_held_back = fate.is_hidden() || fate == Fate::Withheld && self.was_hidden(column);
        let is_covered = || {
            self.history.is_covered(column)
                && self.baseline.is_none_or(|it| it.accounts_for_raw(&self.table.name, name))
        };
        match rules.rule_match(name) {
            RuleMatch::KeepByName | RuleMatch::KeepByPattern if is_held_back => None,
            RuleMatch::KeepByName => Some(Treatment::Keep),
            RuleMatch::KeepByPattern => is_covered().then_some(Treatment::Keep),
            _ => Treatment::hiding(rules, name),
        }
    }

    fn was_hidden(&self, column: &TableColumn) -> bool {
        let records = self.history.records(column);
        let latest = records.iter().find(|it| it.hidden_as.is_some() || it.fate == Some(Fate::Keep));
        latest.is_some_and(|it| it.hidden_as.is_some())
    }

    /// The names that the column had, the latest first, each with the rules and the name of its table then.
    fn past<'r>(
        &self,
        column: &'r TableColumn,
        rules: &'r RulesOverTime<'a>,
    ) -> Vec<(&'r str, &'r TableRules<'a>, &'a TableName)> {
        let names = self.history.former_names(column);
        let mut past: Vec<_> = names.iter().map(|&name| (name, &rules.now, &self.table.name)).collect();
        if let Some(table) = self.history.protected_as().or(self.history.former_lineage.first().copied()) {
            let names = [column.name.as_str()].into_iter().chain(names);
            let under_former_table = names.map(|name| (name, &rules.before, table));
            // The rules of a former name that protected it are the stricter ones.
            let at = if self.history.protected_as().is_some() { 0 } else { past.len() };
            past.splice(at..at, under_former_table);
        }
        past
    }

    /// How the rules hide the column under a former name, that name, and the reason to give.
    fn hidden_before<'r>(
        &self,
        column: &'r TableColumn,
        rules: &'r RulesOverTime<'a>,
    ) -> Option<(Treatment<'a>, &'r str, String)> {
        self.past(column, rules).into_iter().find_map(|(name, rules, table)| {
            Some((Treatment::hiding(rules, name)?, name, format!("as for {}", table.column(name))))
        })
    }

    /// Whether a rule would stop working if the column no longer went by this name.
    fn is_read(&self, name: &str, rules: &TableRules<'_>) -> bool {
        let masks = || rules.rules.iter().flat_map(|rule| &rule.masks);
        let filters = rules.rules.iter().flat_map(|rule| &rule.filter);
        let mut conditions = filters.chain(masks().flat_map(|mask| &mask.when));
        conditions.any(|it| it.condition.columns().iter().any(|read| read.eq_ignore_ascii_case(name)))
            || masks().any(|mask| match mask.covers(name) {
                true => self.copier.has_several_outputs(mask),
                false => mask.args.iter().flatten().flatten().any(|argument| argument.matches(name)),
            })
    }

    /// For a column that no rule covers, and that none hides under a former name.
    fn never_hidden_by_rule(&self, column: &TableColumn, rules: &RulesOverTime<'a>) -> ColumnGap<'a> {
        let in_baseline = self.baseline.and_then(|it| it.fate(&self.table.name, &column.name));
        let standing = self.history.standing_fate(column).or(in_baseline);
        let is_known_to_be_new = standing.is_none() && (self.has_state || self.baseline.is_some());
        match rules.now.unlisted {
            Unlisted::Omit if !is_known_to_be_new && standing != Some(Fate::Keep) => {
                return ColumnGap::Carried(Treatment::Omit, "unlisted = \"omit\" omits it today".to_owned());
            }
            Unlisted::Keep if standing == Some(Fate::Keep) => {
                return ColumnGap::Carried(Treatment::Keep, "unlisted = \"keep\" keeps it today".to_owned());
            }
            _ if in_baseline == Some(Fate::Omit) => {
                return ColumnGap::Carried(Treatment::Omit, "the baseline omits it".to_owned());
            }
            _ => {}
        }
        let records = self.history.records(column);
        let repeats_hidden = records.iter().any(|it| it.repeats_hidden);
        if self.was_hidden(column)
            || repeats_hidden
            || matches!(in_baseline, Some(Fate::Mask | Fate::Withheld))
        {
            return ColumnGap::Open { was_hidden: true };
        }
        let was_kept = records.iter().any(|it| it.fate == Some(Fate::Keep));
        let kept_as = self.past(column, rules).into_iter().find(|(name, rules, _)| {
            // A rule for a name that has passed to another column may have been written for that one.
            let is_own = was_kept || *name == column.name || self.table.column(name).is_none();
            match rules.rule_match(name) {
                RuleMatch::KeepByName => is_own,
                RuleMatch::KeepByPattern => records.iter().any(|it| it.covered),
                _ => was_kept,
            }
        });
        match kept_as {
            Some((name, _, table)) => {
                ColumnGap::Carried(Treatment::Keep, format!("as for {}", table.column(name)))
            }
            None => ColumnGap::Open { was_hidden: false },
        }
    }
}
