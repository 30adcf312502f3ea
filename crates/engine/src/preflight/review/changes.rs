//! How each column's fate differs from the accepted one, and whether that may pass.
//!
//! What a migration did to a fate is mended by a backfill. What an edit of the rules did takes the operator's word.

use walmask_core::diagnostic::{Code, Diagnostic, Severity};
use walmask_core::event::{Identity, Table, TableColumn, TableName, display_identifier};
use walmask_core::policy::{
    ColumnRecord, Fate, RuleMatch, StaleScope, Step, TableRecord, TableRules, Unlisted,
};
use walmask_mask::Masker;

use super::candidate::Candidate;
use super::inputs::Inputs;
use super::lineage::InheritedRules;
use super::stale;

/// Stores each column's fate, and reports the columns that have none and the changes that need accepting.
pub fn record_fates(
    inputs: Inputs<'_>,
    candidate: &mut Candidate<'_>,
    before: &TableRecord,
    rules: &TableRules<'_>,
) {
    let table = candidate.table;
    let by_number = |column: &TableColumn| column.number.into();
    let fingerprints: Vec<_> =
        table.columns.iter().map(|it| candidate.fingerprint(inputs, &it.name, by_number)).collect();
    let filter = candidate.masker.as_ref().and_then(|masker| {
        let identify = |column| table.column(masker.plan.name(column)).map(|column| column.number).into();
        masker.filter_fingerprint(&inputs.mask_registry.keyring, &identify)
    });

    let Candidate { record, fates, problems, masker, was_delivered, .. } = candidate;
    let names = |record: &TableRecord| record.live_columns().map(|it| (it.number, it.name.clone())).collect();
    let [names_before, names_now]: [Vec<_>; 2] = [before, record].map(names);
    let changes = Changes {
        inputs,
        table,
        before,
        rules,
        // Without one the fingerprints are unknown, and the refusal is reported already.
        masker: masker.as_ref().filter(|_| before.is_active() && !inputs.is_resynced(table)),
        has_other_columns: names_before != names_now,
        has_other_ancestors: before.ancestors != table.ancestors,
        may_withhold: *was_delivered && !inputs.is_copy && fates.iter().any(|fate| fate.leaves()),
    };
    let inherited = (changes.has_other_ancestors && !inputs.is_copy)
        .then(|| InheritedRules::since(inputs, before, rules));
    let mut migrated = Vec::new();
    if changes.masker.is_some() && record.filter != filter {
        if inherited
            .as_ref()
            .map_or(!inputs.is_copy && changes.has_other_columns, InheritedRules::explain_filter)
        {
            migrated.push("a migration changed which rows meet its `where`".to_owned());
        } else {
            let what = format!("the `where` of {}, or the key, changed", table.name);
            problems.push(rules_changed(inputs, table, what).in_table(&table.name));
        }
    }
    let is_key = |column: &TableColumn| table.key().is_empty() || table.key().contains(&column.name);
    let mut is_rekeyed = std::mem::replace(&mut record.filter, filter) != record.filter;
    let live = record.columns.iter_mut().filter(|column| column.dropped_by.is_none());
    for (((column, current), &fate), fingerprint) in live.zip(&table.columns).zip(&*fates).zip(fingerprints) {
        let (name, old) = (&current.name, column.fate);
        is_rekeyed |= is_key(current) && column.fingerprint != fingerprint;
        let differs = old.is_some_and(|old| (old, &column.fingerprint) != (fate, &fingerprint));
        let is_inherited = inherited
            .as_ref()
            .zip(old)
            .is_some_and(|(rules, old)| rules.explain_column(column.rule_name().unwrap_or(name), old, fate));
        let problem = match changes.masker.filter(|_| differs) {
            _ if fate.is_undecided() => Some(changes.undecided(column, name, fate)),
            Some(_) if is_inherited => {
                migrated.push(format!("column {} is under another rule", display_identifier(name)));
                None
            }
            Some(masker) if changes.is_migrated(masker, column, name, fate) => {
                let what = if old.is_some_and(Fate::leaves) { "is under another rule" } else { "now leaves" };
                migrated.extend(fate.leaves().then(|| format!("column {} {what}", display_identifier(name))));
                None
            }
            Some(masker) => changes.edited(masker, column, name, fate),
            None => None,
        };
        let problem = problem.or_else(|| changes.kept_by_accepting(column, name, fate));
        let problem = problem.or_else(|| changes.still_hidden(column, name));
        problems.extend(problem.map(|problem| problem.in_column(&table.name, name)));

        if old.is_some_and(Fate::is_unread) && !fate.is_unread() {
            column.added_by = inputs.catalog.lsn;
        }
        if column.ruled_as.is_none() && (fate.is_hidden() || fate == Fate::Keep) {
            column.hidden_as = fate.is_hidden().then(|| table.name.column(name));
            column.was_hidden_whole = fate == Fate::Omit || rules.hides_whole(name);
        }
        (column.fate, column.fingerprint) = (Some(fate), fingerprint);
    }
    if is_rekeyed && before.is_active() && (inputs.is_resynced(table) || !migrated.is_empty()) {
        stale::rekey(inputs, record);
    }
    migrated.into_iter().for_each(|reason| stale::note(inputs, record, reason, StaleScope::All));
}

/// Why a column stays in, for one whose table goes on without it.
pub fn withheld_warning(table: &TableName, column: &ColumnRecord) -> Diagnostic {
    let name = column.name.as_deref().unwrap_or_default();
    let (code, why, remedy) = match &column.hidden_as {
        Some(hidden_as) => (
            Code::ColumnMoved,
            format!("it was hidden as {hidden_as}, and no rule hides it now"),
            "mask or omit all of it under its new name, and send SIGHUP",
        ),
        None if column.repeats_hidden => (
            Code::HiddenValue,
            "it repeats a hidden column, or may have been generated from one".to_owned(),
            "mask or omit it, and send SIGHUP; if it may leave as it is, run once with --accept-change",
        ),
        None => (
            Code::NewColumn,
            "it is new and has no rule".to_owned(),
            "name it in `keep`, `mask` or `omit`, as `walmask init --update` does, and send SIGHUP",
        ),
    };
    Diagnostic::warning(code, format!("{} is withheld: {why}", table.column(name)), remedy)
        .in_column(table, name)
}

struct Changes<'a> {
    inputs: Inputs<'a>,
    table: &'a Table,
    before: &'a TableRecord,
    rules: &'a TableRules<'a>,
    /// `None` if there are no delivered rows for new ones to match.
    masker: Option<&'a Masker>,
    has_other_columns: bool,
    has_other_ancestors: bool,
    /// Whether the table can go on without some of its columns.
    may_withhold: bool,
}

impl Changes<'_> {
    fn is_renamed(&self, column: &ColumnRecord) -> bool {
        self.before.column(column.number).is_some_and(|earlier| earlier.name != column.name)
    }

    /// Whether a migration can account for a column's new fate or fingerprint. `column` still has the old ones.
    fn is_migrated(&self, masker: &Masker, column: &ColumnRecord, name: &str, fate: Fate) -> bool {
        let place = masker.plan.position(name);
        let is_own = |step: &&Step| place.is_some() && step.outputs.contains(&place);
        let needs_others = masker.plan.steps.iter().filter(is_own).any(Step::involves_others)
            || fate == Fate::Omit && self.rules.rule_match(name) == RuleMatch::Mask;
        column.fate.is_some_and(Fate::is_undecided)
            || !self.inputs.is_copy
                && (self.is_renamed(column)
                    || column.fate.is_some_and(Fate::is_unread)
                    || fate.is_unread()
                    || self.has_other_columns && needs_others)
    }

    fn edited(&self, masker: &Masker, column: &ColumnRecord, name: &str, fate: Fate) -> Option<Diagnostic> {
        let (full_name, old) = (self.table.name.column(name), column.fate?);
        let message = match (old, fate) {
            (Fate::Mask, Fate::Mask) => match self.rest(masker, column, name) {
                None => format!("the mask of {full_name}, its options or the key changed"),
                changed_rest => return changed_rest,
            },
            _ if old.leaves() || fate.leaves() => {
                format!("{full_name} changed from {} to {}", old.name(), fate.name())
            }
            _ => return None,
        };
        Some(rules_changed(self.inputs, self.table, message))
    }

    fn kept_by_accepting(&self, column: &ColumnRecord, name: &str, fate: Fate) -> Option<Diagnostic> {
        let earlier = self.before.column(column.number);
        let is_accepted = match earlier.and_then(|it| it.fate) {
            Some(Fate::Withheld) => true,
            _ => {
                !earlier.is_some_and(|it| it.covered)
                    && self.rules.rule_match(name) == RuleMatch::KeepByPattern
            }
        };
        let message = format!("{} is kept from now on", self.table.name.column(name));
        (fate == Fate::Keep && self.inputs.accept_change && !self.inputs.is_first_review() && is_accepted)
            .then(|| Diagnostic::warning(Code::NewColumn, message, "if it is personal, mask it and resync"))
    }

    fn still_hidden(&self, column: &ColumnRecord, name: &str) -> Option<Diagnostic> {
        let (full_name, former) =
            (self.table.name.column(name), display_identifier(column.ruled_as.as_ref()?));
        let message = format!("{full_name} was renamed from {former}, and stays hidden by that name's rule");
        let remedy = "mask or omit it under its new name, and take the old name out of the rules";
        Some(Diagnostic::warning(Code::ColumnMoved, message, remedy))
    }

    fn undecided(&self, column: &ColumnRecord, name: &str, fate: Fate) -> Diagnostic {
        let had_rule = column.fate.is_some_and(|old| old.leaves() || old.is_hidden());
        // Otherwise an edit has taken its rule away, which is a mistake in the config.
        let is_new = !had_rule || self.is_renamed(column) || self.has_other_ancestors;
        let is_key = self.table.identity != Identity::Full && self.table.identity.includes(name);
        let may_withhold = self.may_withhold && !is_key;
        if fate == Fate::Withheld {
            let severity = if may_withhold { Severity::Warning } else { Severity::Error };
            return withheld_warning(&self.table.name, column).with_severity(severity);
        }
        let problem = if may_withhold && is_new && self.rules.unlisted == Unlisted::Withhold {
            withheld_warning(&self.table.name, column)
        } else if self.before.is_active() && is_new {
            self.unlisted(Code::NewColumn, name, "is new and has")
        } else {
            self.unlisted(Code::UnlistedColumn, name, "has")
        };
        match self.rules.rules.last() {
            Some(rule) => problem.at(&rule.place),
            None => problem,
        }
    }

    fn unlisted(&self, code: Code, name: &str, state: &str) -> Diagnostic {
        let remedy = match self.rules.rule_match(name) {
            RuleMatch::KeepByPattern => {
                "a `keep` pattern covers only the columns that existed when it was accepted: \
                 name this one in `keep`, `mask` or `omit`, or run with --accept-change"
            }
            _ => "name it in `keep`, `mask` or `omit`, or set unlisted = \"omit\" under [masking]",
        };
        Diagnostic::error(code, format!("{} {state} no rule", self.table.name.column(name)), remedy)
    }

    /// A JSON column whose masks are the same, but not its `rest`.
    fn rest(&self, masker: &Masker, column: &ColumnRecord, name: &str) -> Option<Diagnostic> {
        let (inputs, table, plan) = (self.inputs, self.table, &masker.plan);
        let identify = |column| table.column(plan.name(column)).map(|column| column.number).into();
        let (index, stored) = (plan.position(name)?, column.fingerprint.as_deref());
        let (change, undo) = masker.changed_rest(index, stored, &inputs.mask_registry.keyring, &identify)?;
        let what = format!(
            "the `rest` of {}, which is what no path names, changed {change}",
            table.name.column(name)
        );
        let remedy = format!(
            "{undo}; or name what may leave in `keep_paths`, and {}",
            resync_remedy(inputs, &table.name, "")
        );
        Some(rules_changed(inputs, table, what).with_remedy(remedy).at(&plan.pruning(index)?.place))
    }
}

/// The step that delivers a table's rows again. `options` are those of `resync`.
pub fn resync_remedy(inputs: Inputs<'_>, table: &TableName, options: &str) -> String {
    if inputs.is_copy {
        "copy afresh with mode = \"replace\" and --full".to_owned()
    } else if let ("", [sink]) = (options, inputs.config.recipients.audience.names()) {
        format!("run `walmask resync {table} --sink {sink}` to copy it afresh")
    } else {
        format!("run `walmask resync {table}{options}` to copy it afresh")
    }
}

fn rules_changed(inputs: Inputs<'_>, table: &Table, what: String) -> Diagnostic {
    let resync = resync_remedy(inputs, &table.name, "");
    if inputs.accept_change {
        let message = format!("accepted: {what}, and the rows already delivered stay as they are");
        return Diagnostic::warning(Code::ChangeAccepted, message, format!("to change them too, {resync}"));
    }
    let remedy = format!("{resync}, or --accept-change to leave old rows as they are");
    Diagnostic::error(Code::RulesChanged, format!("{what} after rows were delivered"), remedy)
}
