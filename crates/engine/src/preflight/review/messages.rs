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

pub fn check_shared_destinations(inputs: Inputs<'_>, candidates: &mut [Candidate<'_>]) {
    let mut leaving: Vec<_> =
        candidates.iter_mut().filter(|it| it.fates.iter().any(|fate| fate.leaves())).collect();
    let names: Vec<_> = leaving.iter().map(|candidate| &candidate.table.name).collect();
    let sinks = inputs.config.sinks.iter();
    let shared = sinks.clone().flat_map(|sink| sink.shared_destinations(&names));
    // A shard has only some of the tables.
    let unused = sinks.flat_map(|sink| sink.unused_destinations(&names));
    let unused = unused
        .filter(|_| inputs.starting && !names.is_empty() && inputs.config.unsharded_publication().is_none());
    for (index, warning) in Vec::from_iter(shared.chain(unused.map(|warning| (0, warning)))) {
        leaving[index].problems.push(warning);
    }
}
