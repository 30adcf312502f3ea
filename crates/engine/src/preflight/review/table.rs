//! The review of one table.

use walmask_core::event::{Field, Identity, Table, TableColumn};
use walmask_core::policy::{ColumnRecord, Fate, Plan, PlanColumn, TableRules};
use walmask_mask::Masker;

use super::candidate::Candidate;
use super::inputs::Inputs;
use super::records::PriorRecord;
use super::{access, changes, columns, constraints, lineage, messages, moved_rows, stale, suspension};

pub fn review<'a>(
    inputs: Inputs<'_>,
    table: &'a Table,
    mut prior: PriorRecord,
    is_narrowed: bool,
) -> Candidate<'a> {
    let is_recovering = suspension::lift(inputs, table, &mut prior.record);
    let before = prior.record.clone();
    let rules = inputs.rule_config.rules.for_table(table.lineage());
    columns::follow_catalog(&mut prior.record, table, inputs.catalog.lsn);
    moved_rows::hide_renamed_in_new_partitions(inputs, table, &before, &mut prior.record);
    columns::extend_coverage(inputs, table, &rules, &mut prior);
    columns::follow_hidden(inputs, table, &rules, &mut prior.record);
    columns::watch(inputs, table, &before, &mut prior);
    suspension::withhold_repeats(inputs, table, &mut prior.record);

    let PriorRecord { mut record, newly_selected, was_delivered, former_lineages, .. } = prior;
    let held = lineage::hold_back(inputs, table, &mut record, former_lineages);
    let mut candidate = Candidate {
        table,
        is_altered: before.definition.is_some_and(|definition| definition != table.definition),
        record,
        newly_selected,
        was_delivered,
        is_recovering,
        fates: Vec::new(),
        masker: None,
        problems: Vec::new(),
    };
    plan_masks(inputs, &mut candidate, &rules, is_narrowed);
    let is_wanted = candidate.is_wanted();
    if let Some(exclusion) = held.or_else(|| access::exclusion(inputs, table)).filter(|_| is_wanted) {
        candidate.problems = vec![exclusion];
        return candidate;
    }
    if is_wanted {
        check(inputs, &mut candidate);
    }
    changes::record_fates(inputs, &mut candidate, &before, &rules);
    stale::detect(inputs, &mut candidate, &before);
    candidate
}

fn plan_masks(inputs: Inputs<'_>, candidate: &mut Candidate<'_>, rules: &TableRules<'_>, is_narrowed: bool) {
    let table = candidate.table;
    let member = inputs.catalog.member(table.oid);
    // No old row is sent for it, so as in a copy each row is whole.
    let is_insert_only = table.is_insert_only();
    let unread = |column: &TableColumn| match member.and_then(|member| member.columns.as_ref()) {
        _ if column.generated => Some(Fate::Generated),
        Some(published) if !published.contains(&column.number) => Some(Fate::Unpublished),
        _ => None,
    };
    let columns =
        table.columns.iter().zip(candidate.record.live_columns()).filter(|(it, _)| unread(it).is_none());
    let columns = columns.map(|(column, record)| PlanColumn {
        field: Field {
            name: column.name.clone(),
            data_type: column.data_type.clone(),
            identity: is_insert_only || table.identity.includes(&column.name),
            source: record.provenance(),
            constant: None,
            missing: column.missing.clone(),
        },
        rule_name: record.rule_name().unwrap_or(&column.name).clone(),
        // Under the name that it was hidden as, keeping it is a change of the rules like any other.
        exposure: match record.hidden_as.as_ref().filter(|it| **it == table.name.column(&column.name)) {
            Some(_) => ColumnRecord { hidden_as: None, ..record.clone() }.exposure(),
            None => record.exposure(),
        },
        is_watched: record.is_watched(),
    });
    let (mut plan, problems) =
        Plan::new(&table.name, columns.collect(), rules, |mask| inputs.outputs_of(mask));
    plan.is_narrowed = is_narrowed;
    let mut planned = plan.fates.iter().copied();
    candidate.fates =
        table.columns.iter().filter_map(|column| unread(column).or_else(|| planned.next())).collect();
    candidate.problems = problems;
    // A mask that does not exist is reported by name, and the others are still checked.
    let steps = plan.steps.len();
    plan.steps.retain(|step| inputs.mask_registry.outputs(&step.rule.mask, []).is_ok());
    match Masker::bind(table.oid, plan, inputs.mask_registry) {
        Ok(masker) => candidate.masker = Some(masker).filter(|masker| masker.plan.steps.len() == steps),
        Err(refusals) => candidate.problems.extend(refusals),
    }
}

fn check(inputs: Inputs<'_>, candidate: &mut Candidate<'_>) {
    let read: Vec<_> =
        candidate.masker.iter().flat_map(|it| &it.input.fields).map(|field| &*field.name).collect();
    candidate.problems.extend(access::table_problems(inputs, candidate.table, &candidate.record, &read));
    // No change has to find its row, and a message is keyed as under `FULL`.
    let is_insert_only = !inputs.is_copy && candidate.table.is_insert_only();
    let under = |identity| is_insert_only.then(|| Table { identity, ..candidate.table.clone() });
    let (for_rows, for_messages) = (under(Identity::None), under(Identity::Full));
    if let Some(masker) = &candidate.masker {
        let problems = constraints::problems(
            inputs,
            for_rows.as_ref().unwrap_or(candidate.table),
            masker,
            &candidate.fates,
            candidate.record.is_active(),
        )
        .into_iter();
        let problems = problems.chain(messages::problems(
            inputs,
            for_messages.as_ref().unwrap_or(candidate.table),
            masker,
        ));
        candidate.problems.extend(problems.map(|it| access::without_harmful_advice(candidate.table, it)));
    }
}
