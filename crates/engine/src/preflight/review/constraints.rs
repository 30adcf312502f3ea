//! Checks the masks' declarations against keys, constraints and types.

use std::collections::HashMap;

use walmask_core::diagnostic::{Code, Diagnostic, Severity};
use walmask_core::event::{ForeignKey, Identity, Table, TableColumn, TableName};
use walmask_core::policy::{Fate, Plan, Step};
use walmask_mask::{Masker, joining_remedy};
use walmask_sdk::Kind;

use super::candidate::Candidate;
use super::inputs::Inputs;
use super::references::Resolved;

/// Postgres moves values out of line once a row passes about 2 kB, and a character takes up to four bytes.
const SHORTEST_TOASTED: u32 = 500;

/// What every sink depends on is an error. What only a database minds is one with a Postgres sink, and else a warning.
pub fn problems(
    inputs: Inputs<'_>,
    table: &Table,
    masker: &Masker,
    fates: &[Fate],
    is_delivered: bool,
) -> Vec<Diagnostic> {
    // Then a migration has brought the constraint, and a replica's own table goes without it.
    let has_same_rules =
        is_delivered && !inputs.accept_change && !inputs.is_resynced(table) && !inputs.is_copy;
    let for_database = if inputs.config.has_sink_that(|it| it.enforces_constraints) && !has_same_rules {
        Severity::Error
    } else {
        Severity::Warning
    };
    let for_key = if inputs.config.allows_key_collisions() { Severity::Warning } else { Severity::Error };
    // A Postgres sink holds its own indexes against the masks. A table that is flowing is not stopped over a chance.
    let for_kept_key = inputs.config.has_sink_that(|it| !it.enforces_constraints);
    let for_kept_key = for_kept_key.then_some(if is_delivered { Severity::Warning } else { for_key });
    let checker = Checker { table, masker, for_database, for_key, for_kept_key, is_copy: inputs.is_copy };
    let mut problems = Vec::new();
    for (column, fate) in table.columns.iter().zip(fates) {
        let found = match masker.plan.position(&column.name) {
            Some(index) if *fate == Fate::Mask => checker.masked(column, index),
            _ if !fate.leaves() && !fate.is_undecided() && table.identity != Identity::Full => table
                .identity
                .includes(&column.name)
                .then(|| checker.omitted_key(column))
                .into_iter()
                .collect(),
            _ => Vec::new(),
        };
        problems.extend(found.into_iter().map(|problem| problem.in_column(&table.name, &column.name)));
    }
    problems.extend(identity_problems(&masker.plan));
    problems.extend(masker.plan.steps.iter().filter_map(|step| checker.unsent_inputs(step)));
    problems
}

/// Conditions and arguments that an old row could not answer, so that it would not match the new row that it was.
pub fn identity_problems(plan: &Plan) -> Vec<Diagnostic> {
    let is_identity = |column: &usize| plan.columns[*column].field.identity;
    let name = |column| plan.table.column(plan.name(column));
    let filters = plan.filters.iter().filter(|_| !plan.is_narrowed).filter_map(|filter| {
        let outside = filter.reads.iter().flatten().copied().find(|column| !is_identity(column))?;
        Some(("`where`".to_owned(), outside, &filter.placed.place))
    });
    let masks = plan.steps.iter().filter_map(|step| {
        let (key, outside) =
            (step.written().find(is_identity)?, step.read().find(|column| !is_identity(column))?);
        Some((format!("the mask of {}", name(key)), outside, &step.rule.mask.place))
    });
    let problem = |(reader, outside, place)| {
        let message =
            format!("{reader} reads {}, which Postgres does not send for an old row", name(outside));
        let remedy = "read only the replica identity, or set REPLICA IDENTITY FULL";
        needs_full(&plan.table, Diagnostic::error(Code::IdentityReads, message, remedy).at(place))
    };
    filters.chain(masks).map(problem).collect()
}

fn needs_full(table: &TableName, problem: Diagnostic) -> Diagnostic {
    problem.with_sql(table.full_identity_statement()).in_table(table)
}

struct Checker<'a> {
    table: &'a Table,
    masker: &'a Masker,
    for_database: Severity,
    for_key: Severity,
    /// For a key that `when` masks in only some rows.
    for_kept_key: Option<Severity>,
    is_copy: bool,
}

impl Checker<'_> {
    fn name(&self, column: usize) -> String {
        self.table.name.column(self.masker.plan.name(column))
    }

    fn is_identity(&self, column: &usize) -> bool {
        self.masker.plan.columns[*column].field.identity
    }

    fn catalog(&self, column: usize) -> Option<&TableColumn> {
        self.table.column(self.masker.plan.name(column))
    }

    fn omitted_key(&self, column: &TableColumn) -> Diagnostic {
        let name = self.table.name.column(&column.name);
        let message = format!("{name} tells which row a change is for, but does not leave");
        Diagnostic::error(
            Code::IdentityOmitted,
            message,
            "keep it, or mask it with `hash` or `fpe`; or omit every column",
        )
    }

    fn masked(&self, column: &TableColumn, index: usize) -> Vec<Diagnostic> {
        let (table, outcome, name) = (self.table, &self.masker.outcomes[index], self.name(index));
        let masks: Vec<_> = self.masker.plan.masks_of(index).collect();
        let (place, mask) = match (masks.last(), self.masker.plan.pruning(index)) {
            (Some(last), _) => (
                &last.place,
                masks.iter().map(|mask| format!("`{}`", mask.title)).collect::<Vec<_>>().join(" then "),
            ),
            (None, Some(pruning)) => (&pruning.place, "`keep_paths`".to_owned()),
            (None, None) => return Vec::new(),
        };
        let mut problems = Vec::new();

        // NULLs are all distinct to a unique index.
        let is_nulled = masks.last().is_some_and(|last| last.name == "null");
        let can_collide = |key: &[String]| key.contains(&column.name) && !self.masker.keeps_apart(index, key);
        let is_key = can_collide(table.key());
        let (finds_rows, whole) = match self.is_copy {
            true => (table.key().contains(&column.name), "key"),
            false => (table.identity.includes(&column.name), "replica identity"),
        };
        if finds_rows && !outcome.deterministic {
            let message = format!("{name} is part of the {whole}, but {mask} gives one value many results");
            problems.push(Diagnostic::error(
                Code::IdentityNotDeterministic,
                message,
                "use a deterministic mask, or guarantee = \"consistent\"",
            ));
        } else if is_key || !is_nulled && table.unique_keys.iter().any(|it| can_collide(&it.columns)) {
            let (role, severity) =
                if is_key { ("a key", self.for_key) } else { ("unique", self.for_database) };
            let message = format!("{name} is {role}, but {mask} gives many values one result");
            problems.push(
                Diagnostic::error(Code::UniqueCollision, message, self.collision_remedy(index))
                    .with_severity(severity),
            );
        } else if let Some(severity) = self.for_kept_key
            && table.key().contains(&column.name)
            && self.masker.may_meet_kept(index, table.key())
        {
            let message =
                format!("{name} is a key, but a result of {mask} may equal a value that `when` leaves alone");
            let remedy = "use `hash` or `email`, or mask it in every row";
            problems.push(Diagnostic::error(Code::UniqueCollision, message, remedy).with_severity(severity));
        }
        let (own, result) = (&column.data_type.scalar, &outcome.data_type.scalar);
        if own.kind() != Kind::Text && result.kind() == Kind::Text {
            let message = format!("{name} is {}, and {mask} turns it into text", column.data_type);
            problems.push(Diagnostic::warning(
                Code::TypeMismatch,
                message,
                "sinks get text, so have readers expect that, or use a mask for its type",
            ));
        } else if own.length.is_some_and(|room| result.length.is_none_or(|needed| needed > room)) {
            let needed = result.length.map_or("more".to_owned(), |needed| needed.to_string());
            let message = format!("{name} is {}, but {mask} can give {needed} characters", column.data_type);
            problems.push(Diagnostic::warning(
                Code::ValueTooLong,
                message,
                "sinks get it whole, as text, so have readers allow for that, or use a shorter mask",
            ));
        }
        if column.not_null && outcome.makes_null {
            let message = format!("{name} is NOT NULL, but {mask} can give NULL");
            problems.push(
                Diagnostic::error(
                    Code::NullInNotNull,
                    message,
                    "use a mask that gives a value, such as `redact`",
                )
                .with_severity(self.for_database),
            );
        }
        problems.into_iter().map(|problem| problem.at(place)).collect()
    }

    fn collision_remedy(&self, column: usize) -> String {
        let plan = &self.masker.plan;
        let last = plan.steps.iter().rfind(|step| step.outputs.contains(&Some(column)));
        let Some(step) = last.filter(|step| step.outputs.len() > 1) else {
            return "use a collision-free mask, such as `email`, `hash` or `fpe`; or add guarantee = \"consistent\" to \
                    one with many results, such as `random` or a fake".to_owned();
        };
        let guarantee =
            if step.rule.mask.guarantee.is_none() { "guarantee = \"consistent\" and " } else { "" };
        format!("add {guarantee}distinct = [{:?}] to the mask", plan.name(column))
    }

    fn unsent_inputs(&self, step: &Step) -> Option<Diagnostic> {
        let can_be_unsent = |column: &usize| {
            let is_long = |it: &TableColumn| {
                it.data_type.is_array() || it.data_type.scalar.length.is_none_or(|n| n >= SHORTEST_TOASTED)
            };
            !self.is_identity(column) && self.catalog(*column).is_some_and(|it| it.toastable && is_long(it))
        };
        let mut needed = step.needed().chain(step.written().filter(|_| step.when.is_some()));
        let long = needed.find(|column| {
            can_be_unsent(column) && step.deciding().any(|it| it != *column && !self.is_identity(&it))
        })?;
        let message = format!(
            "an update that leaves a long value of {} unchanged does not send it, and would suspend the table",
            self.name(long)
        );
        let remedy = "if its values can pass 2 kB, set REPLICA IDENTITY FULL";
        Some(needs_full(
            &self.table.name,
            Diagnostic::warning(Code::UnchangedInput, message, remedy).at(&step.rule.mask.place),
        ))
    }
}

/// Both ends of a foreign key need the same mask, or the join would break.
pub fn check_foreign_keys(inputs: Inputs<'_>, references: &[Resolved<'_>], candidates: &mut [Candidate<'_>]) {
    let bound = candidates.iter().enumerate().filter(|(_, candidate)| candidate.masker.is_some());
    let by_oid: HashMap<_, _> = bound.map(|(index, candidate)| (candidate.table.oid, index)).collect();
    let mut problems = Vec::new();
    for (from_index, from) in candidates.iter().enumerate().filter(|(_, from)| from.masker.is_some()) {
        let configured = references.iter().filter(|it| it.table == from.table.oid).map(|it| &it.key);
        for key in from.table.foreign_keys.iter().chain(configured) {
            let Some(&to_index) = by_oid.get(&key.target) else { continue };
            let to = &candidates[to_index];
            for ends in
                key.columns.iter().zip(&key.target_columns).map(|(own, target)| [(from, own), (to, target)])
            {
                // A table that is not delivered yet must not stop one that is.
                let blames_new_table = from.record.is_active() && !to.record.is_active();
                let [owns_from, owns_to] = [from, to].map(|end| inputs.config.owns(&end.table.name));
                let blamed = if owns_to && (blames_new_table || !owns_from) { to_index } else { from_index };
                problems.extend(mismatch(inputs, key, ends).map(|problem| (blamed, problem)));
            }
        }
    }
    for (index, problem) in problems {
        let candidate = &mut candidates[index];
        candidate.problems.push(problem.in_table(&candidate.table.name));
    }
}

fn mismatch(
    inputs: Inputs<'_>,
    key: &ForeignKey,
    ends: [(&Candidate<'_>, &String); 2],
) -> Option<Diagnostic> {
    let [one, other] = ends.map(|(end, column)| {
        (end.fingerprint(inputs, column, |it| it.name.clone().into()), end.scopes(column))
    });
    let [(from, column), _] = ends;
    let is_stable = one.1.is_empty() || from.is_deterministic(column);
    // The original of a mask with several outputs is all of them together.
    let reads_more = from.masker.iter().any(|masker| {
        let plan = &masker.plan;
        let mut steps = plan
            .steps
            .iter()
            .filter(|step| step.is_consistent() && step.written().any(|it| plan.name(it) == column));
        steps.any(|step| step.written().any(|it| !key.columns.iter().any(|name| name == plan.name(it))))
    });
    if !ends.iter().all(|(end, column)| end.fate(column).is_some_and(Fate::leaves)) {
        return None;
    }
    let [own, referenced] = ends.map(|(end, column)| end.masker.as_ref().zip(end.table.column(column)));
    let ((masker, own), (key_masker, referenced)) = own.zip(referenced)?;
    let are_alike = one == other && is_stable && !reads_more;
    if are_alike && (one.0.is_none() || masker.joins(own, key_masker, referenced)) {
        return None;
    }
    let joining = joining_remedy(own, referenced);
    let [from, to] = ends.map(|(end, column)| end.table.name.column(column));
    let (fault, remedy) = if are_alike {
        ("their mask can give different results for values that Postgres takes for equal", &*joining)
    } else if one == other && reads_more {
        ("their results also depend on columns outside it", "give these columns a mask of their own")
    } else if one == other {
        ("their mask gives one value many results", "use a deterministic mask, or guarantee = \"consistent\"")
    } else if one.0 == other.0 {
        (
            "a guarantee keeps their types' results apart",
            "give both one type, or use a mask without a guarantee",
        )
    } else {
        ("they are not masked alike", "give both the same mask, options, label and guarantee")
    };
    let message = format!("foreign key {} joins {from} to {to}, but {fault}", key.name);
    let problem = Diagnostic::error(Code::ForeignKeyMismatch, message, remedy);
    let place = ends.iter().find_map(|(end, column)| {
        let plan = &end.masker.as_ref()?.plan;
        let column = plan.position(column)?;
        plan.masks_of(column).map(|mask| &mask.place).chain(plan.pruning(column).map(|it| &it.place)).next()
    })?;
    Some(problem.at(place))
}
