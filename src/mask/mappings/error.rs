//! What is said of a store that cannot be used. None of it names a table, so `suspend-table` never works around it.

use std::io::ErrorKind;

use crate::diagnostic::{Code, Diagnostic};
use crate::state::StateDir;

const RECOVERY: &str = "put back this pipeline's latest mappings.redb and mappings.json; or give up its results \
                        with `walmask resync --all --new-mappings`, which copies every table with new ones";

pub fn with_recovery(problem: Diagnostic) -> Diagnostic {
    problem.with_code(Code::MappingsUnusable).with_remedy(RECOVERY)
}

/// `why` completes "the mapping store …".
pub fn unusable(state: &StateDir, why: &str) -> Diagnostic {
    let message = format!("the mapping store {} {why}", state.mappings_path().display());
    Diagnostic::error(Code::MappingsUnusable, message, RECOVERY)
}

pub fn unreadable_entry() -> Diagnostic {
    Diagnostic::error(Code::MappingsUnusable, "the mapping store has a damaged entry", RECOVERY)
}

pub fn diagnose(state: &StateDir, error: impl Into<redb::Error>) -> Diagnostic {
    let is_damage = |kind| matches!(kind, ErrorKind::InvalidData | ErrorKind::UnexpectedEof);
    match error.into() {
        redb::Error::Io(error) if !is_damage(error.kind()) => {
            Diagnostic::io(Code::MappingsUnusable, "use", &state.mappings_path(), &error)
        }
        redb::Error::DatabaseAlreadyOpen | redb::Error::LockProtocolMismatch => {
            let problem = unusable(state, "is in use by another program");
            problem.with_code(Code::StateInUse).with_remedy("stop that program")
        }
        _ => unusable(state, "is damaged"),
    }
}
