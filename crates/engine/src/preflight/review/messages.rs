//! Has each sink check the tables' names and keys.

use walmask_core::diagnostic::Diagnostic;
use walmask_core::event::Table;
use walmask_mask::Masker;
use walmask_sink::Command;

use super::candidate::Candidate;
use super::inputs::Inputs;

pub fn problems(inputs: Inputs<'_>, table: &Table, masker: &Masker) -> Vec<Diagnostic> {
    let command = if inputs.is_copy { Command::Copy } else { Command::Run };
    let sinks = inputs.config.sinks.iter();
    sinks.flat_map(|sink| sink.table_problems(command, &inputs.server.database, table, masker)).collect()
}

/// Gives the problems that are no table's.
pub fn check_destinations(inputs: Inputs<'_>, candidates: &mut [Candidate<'_>]) -> Vec<Diagnostic> {
    let mut leaving: Vec<_> =
        candidates.iter_mut().filter(|it| it.fates.iter().any(|fate| fate.leaves())).collect();
    let names: Vec<_> = leaving.iter().map(|candidate| &candidate.table.name).collect();
    let sinks = inputs.config.sinks.iter();
    for (index, warning) in sinks.clone().flat_map(|sink| sink.shared_destinations(&names)) {
        leaving[index].problems.push(warning);
    }
    // A shard has only some of the tables.
    let sees_all = inputs.starting && inputs.config.unsharded_publication().is_none();
    sinks.filter(|_| sees_all).flat_map(|sink| sink.unused_destinations(&names)).collect()
}
