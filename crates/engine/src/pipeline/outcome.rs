//! How a command ends, and how one of its attempts does.

use walmask_core::diagnostic::Failure;

use crate::state::Receipt;

pub struct Outcome {
    /// `None` if the run was refused before any row could move.
    pub receipt: Option<Receipt>,
    pub result: Result<(), Failure>,
}

/// Why an attempt was cut short.
pub enum Halt {
    /// A signal asked for it.
    Stop,
    Failed(Failure),
}

impl<T: Into<Failure>> From<T> for Halt {
    fn from(failure: T) -> Self {
        Self::Failed(failure.into())
    }
}

/// How an attempt of `run` ends when nothing is wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// `--until-caught-up` is satisfied.
    CaughtUp,
    Reconnect(Reconnect),
}

/// Why the stream must be opened again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reconnect {
    RulesReloaded,
    MappingsReplaced,
    TimelineChanged,
    SinkReturned,
    SinkSettling,
    SuspensionsChanged,
    InsertsPublished,
}
