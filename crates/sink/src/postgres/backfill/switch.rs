//! The switch: a group of loads takes the place of its tables' old rows, in the sink's open transaction.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::quote_identifier;

use super::in_place::{Comparison, Replacement, replace_rows};
use super::load::Load;
use super::lock_retry::{LockRetry, is_lock_failure};
use super::preparation::Preparation;
use super::strategy::Strategy;
use super::swap::{Legacy, move_into_place, swap};
use super::{foreign_keys, own_rows, removed};
use crate::postgres::checkpoint_table::Created;
use crate::postgres::design::TableDesign;
use crate::postgres::follow::free_names;
use crate::postgres::foreign_objects::{not_empty, warn_of_old_definition};
use crate::postgres::objects::Site;
use crate::postgres::partitions::Tree;
use crate::postgres::statements::{delete_all, widen};
use crate::postgres::target::{TargetTable, dropped};
use crate::postgres::writer::ReplicaWriter;

/// The SQLSTATE of a drop that other objects depend on.
const HAS_DEPENDENTS: &str = "2BP01";

/// Why a table cannot be swapped now.
enum Obstacle {
    Lock,
    /// Someone has attached this to it since the switch was planned.
    Attached(String),
}

/// Gives whether they have switched. If not, the target is as it was, and the loads know when to try again.
pub async fn switch_together(writer: &mut ReplicaWriter, loads: &mut [Load]) -> Result<bool> {
    let mut olds = Vec::new();
    for load in loads.iter_mut() {
        let old = TargetTable::read(&writer.session.sql, &load.table.target).await?;
        if old.as_ref().map(|old| old.oid) != load.preparation().and_then(|it| it.old).map(|it| it.0) {
            load.plan_again();
            return Ok(false);
        }
        // Preflight found it missing or empty, but that may be hours ago.
        let source = &load.table.relation.name;
        if let Some(old) = &old
            && !writer.checkpoint_table.tables.contains_key(&source.to_string())
            && old.has_rows(&writer.session.sql).await?
        {
            return Err(not_empty(&old.name.to_string(), source));
        }
        olds.push(old);
    }
    for design in loads.iter().filter_map(|load| load.table.design.clone()) {
        writer.drop_attached(&design).await?;
    }
    loads.iter_mut().for_each(Load::give_way_to_readers);
    // A swap's exclusive lock would last for as long as that change does.
    if loads.iter().filter_map(Load::preparation).any(Preparation::changes_many_in_place) {
        loads.iter_mut().filter_map(Load::current).for_each(|current| current.preparation.forgo_swap());
    }
    let Some(legacies) = swap_all(writer, loads, &olds).await? else { return Ok(false) };
    let mut replacements = Vec::new();
    for (load, old) in loads.iter().zip(olds) {
        let (table, source) = (&load.table, &load.table.relation.name);
        match (old, load.preparation()) {
            (Some(old), Some(preparation)) if preparation.strategy == Strategy::InPlace => {
                let old = writer.fit(&table.relation, old).await.map_err(|it| table.blame(it))?;
                let has_all_rows = make_room(writer, load, &old).await?;
                let comparison = Comparison::new(table, &table.writer(&writer.session.sql).await?, &old);
                let own_rows = own_rows::condition(writer, load, &old).await?;
                let lists_keys = preparation.lists_keys && has_all_rows && comparison.can_list_keys();
                if lists_keys && removed::exists(&writer.session, table).await? {
                    writer.session.execute(&comparison.adding(&table.name.removed())).await?;
                }
                replacements.push(Replacement::new(comparison, lists_keys, own_rows));
                let created = writer.checkpoint_table.created(source).cloned();
                writer.checkpoint_table.place(source, table.target.clone(), created);
                writer.checkpoint_table.note_filled(&table.relation);
            }
            (old, _) => {
                let design = table.design.as_ref().ok_or_else(|| dropped(&table.target))?;
                if old.is_none() {
                    free_names(writer, design).await?;
                    move_into_place(&writer.session, table, design, (true, broken_parts(load)))
                        .await
                        .map_err(|it| table.blame(it))?;
                }
                let mut created = without_broken_parts(design.created(), design, load);
                table.tree().iter().for_each(|tree| created.note_partitions(tree));
                writer.checkpoint_table.place(source, table.target.clone(), Some(created));
            }
        }
    }
    replace_rows(&writer.session, replacements, writer.replica.replica_role).await.map_err(|problem| {
        match &*loads {
            [only] if problem.code == Code::TargetRejected => only.table.blame(problem),
            _ => problem.in_snapshot(),
        }
    })?;
    for (load, legacy) in loads.iter().zip(legacies) {
        finish(writer, load, legacy).await?;
    }
    Ok(true)
}

fn broken_parts(load: &Load) -> &[String] {
    load.preparation().map_or(&[], |it| &it.broken)
}

fn without_broken_parts(mut created: Created, design: &TableDesign, load: &Load) -> Created {
    for part in
        design.parts.iter().filter(|part| broken_parts(load).contains(&part.name) && !part.spares_old_rows)
    {
        created.definition.retain(|it| *it != part.statement(&design.target, &part.name));
    }
    created
}

/// Has one of walmask's tables take the load's rows in place. Gives whether it still has all its old ones.
async fn make_room(writer: &mut ReplicaWriter, load: &Load, old: &TargetTable) -> Result<bool> {
    let Some(design) = &load.table.design else { return Ok(true) };
    for name in broken_parts(load) {
        let (table, schema) = (old.name.sql(), quote_identifier(&old.name.schema));
        writer
            .attempt(&format!(
                "ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {name}; DROP INDEX IF EXISTS {schema}.{name}"
            ))
            .await?;
    }
    writer.checkpoint_table.amend(&design.relation.name, |it| {
        it.created = it.created.take().map(|created| without_broken_parts(created, design, load));
    });
    let mut read = design.leaves();
    read.extend(load.table.tree().iter().flat_map(Tree::attachments));
    let design = writer.replica.designs.get(&design.relation.name).unwrap_or(design).clone();
    let mut has_all_rows = !writer.drop_partitions(&design).await?;
    // The load may have rows of a partition that the source has lost since.
    writer.checkpoint_table.amend(&design.relation.name, |placement| {
        if let Some(created) = &mut placement.created {
            created.leaves.extend(read);
        }
    });
    // A default partition may have the rows of a new one.
    if writer.add_partitions(&design).await?.is_some_and(|it| it.sqlstate.as_deref() == Some("23514")) {
        writer.session.execute(&delete_all([old].into_iter())).await?;
        has_all_rows = false;
        writer.add_partitions(&design).await?;
    }
    Ok(has_all_rows)
}

/// Swaps all of the tables that are to be swapped, or none.
async fn swap_all(
    writer: &mut ReplicaWriter,
    loads: &mut [Load],
    olds: &[Option<TargetTable>],
) -> Result<Option<Vec<Legacy>>> {
    let (mut legacies, mut has_begun) = (Vec::new(), false);
    for (load, old) in loads.iter_mut().zip(olds) {
        let strategy = load.preparation().map(|it| it.strategy);
        let Some(old) = old.as_ref().filter(|_| strategy != Some(Strategy::InPlace)) else {
            legacies.push(Legacy::default());
            continue;
        };
        if !std::mem::replace(&mut has_begun, true) {
            writer.session.begin_attempt().await?;
        }
        let is_redefined = strategy == Some(Strategy::Redefine);
        let obstacle = match try_swap(writer, load, old, is_redefined).await {
            Ok(Ok(legacy)) => {
                legacies.push(legacy);
                continue;
            }
            Ok(Err(obstacle)) => obstacle,
            Err(problem) if is_lock_failure(&problem) => Obstacle::Lock,
            Err(problem) if problem.sqlstate.as_deref() == Some(HAS_DEPENDENTS) => {
                Obstacle::Attached("dependent objects".to_owned())
            }
            Err(problem) => return Err(load.table.blame(problem)),
        };
        writer.session.end_attempt(false).await?;
        match (obstacle, load.current()) {
            (Obstacle::Attached(what), Some(current)) => {
                current.preparation.strategy = Strategy::InPlace;
                if is_redefined {
                    warn_of_old_definition(&old.name, &what);
                }
            }
            (_, current) => {
                if current.is_some_and(|current| current.lock_retry.fail()) {
                    tracing::info!("the new rows of {} wait for its readers in the target", old.name);
                }
            }
        }
        return Ok(None);
    }
    if has_begun {
        writer.session.execute(LockRetry::NO_LIMIT).await?;
        writer.session.end_attempt(true).await?;
    }
    Ok(Some(legacies))
}

async fn try_swap(
    writer: &mut ReplicaWriter,
    load: &mut Load,
    old: &TargetTable,
    is_redefined: bool,
) -> Result<Result<Legacy, Obstacle>> {
    let limit = load.current().map(|current| current.lock_retry.limit()).unwrap_or_default();
    let table = &load.table;
    let own = table.design.as_ref().zip(writer.checkpoint_table.created(&table.relation.name));
    let (design, created) = own.ok_or_else(|| dropped(&table.target))?;
    writer.session.execute(&format!("{limit}; LOCK TABLE {}", old.only())).await?;
    if let Some(what) = writer.find_foreign_object(old, created, true).await? {
        return Ok(Err(Obstacle::Attached(what)));
    }
    own_rows::carry_over(writer, load, old).await?;
    let lifted = writer.lift(old.oid, Site::Table).await?;
    free_names(writer, design).await?;
    let legacy = swap(&writer.session, table, design, old, (is_redefined, broken_parts(load))).await?;
    writer.put_back(lifted).await.map(|_| Ok(legacy))
}

async fn finish(writer: &mut ReplicaWriter, load: &Load, legacy: Legacy) -> Result<()> {
    let table = &load.table;
    let removal = if load.is_spent() { table.name.retire_statement() } else { table.name.drop_statement() };
    writer.session.execute(&removal).await?;
    for part in table.parts().filter(|part| broken_parts(load).contains(&part.name) && part.spares_old_rows) {
        writer.attempt(&part.statement(&table.target, &part.name)).await?;
    }
    writer.awaited.remove(&table.relation.name);
    writer.sequences.new_in.push(table.target.sql());
    writer.tables.remove(&table.relation.name);
    foreign_keys::queue(writer, legacy.foreign_keys);
    legacy.warnings.iter().for_each(Diagnostic::log);
    let ranges = load.preparation().into_iter().flat_map(|it| &it.ranges);
    let ends = ranges.flat_map(|(&field, range)| [(field, range.0), (field, range.1)]);
    let used: Vec<_> = ends.chain(legacy.last_values).collect();
    if used.is_empty() {
        return Ok(());
    }
    let target =
        TargetTable::read(&writer.session.sql, &table.target).await?.ok_or_else(|| dropped(&table.target))?;
    for (field, value) in used {
        if let Some(sequence) = target.column(&table.relation.fields[field].name).and_then(|it| it.sequence) {
            widen(&mut writer.sequences.ranges, sequence, [value]);
        }
    }
    Ok(())
}
