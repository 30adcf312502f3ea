//! Steps at which a test can crash the process, hold a thread or fill the disk, and timers that it can shorten.
//!
//! They act only in a debug build with the `failpoints` feature, which only the tests' own build turns on.
//! In any other, these functions are empty.

cfg_select! {
    all(feature = "failpoints", debug_assertions) => {
        mod armed;
        pub use armed::{reach, shorten, write_all};
    }
    _ => {
        mod absent;
        pub use absent::{reach, shorten, write_all};
    }
}

macro_rules! points {
    ($($(#[$meaning:meta])* $point:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Point { $($(#[$meaning])* $point,)* }

        impl Point {
            pub const ALL: &[Self] = &[$(Self::$point,)*];
        }
    };
}

points! {
    /// The state names a slot that does not exist yet.
    SlotAnnounced,
    SlotCreated,
    SchemaSaved,
    /// The state is whole, and the requests for a resync are still there.
    SlotCheckpointSaved,
    SnapshotBegun,
    /// Rows are in memory, raw.
    Read,
    /// A table's last row is on its way, and the note that its copy is whole is not.
    TableRead,
    Masked,
    /// A sink has made ready for a table's copy.
    Reset,
    /// A sink has taken rows.
    Written,
    /// A sink is about to commit rows.
    Committing,
    /// A sink holds rows durably, and nobody else knows.
    Committed,
    /// Halfway through a write to a hidden file of events.
    Spooling,
    /// The first part of a large file is uploaded.
    Uploading,
    SpoolSynced,
    /// One file of a commit is in place.
    FilePublished,
    /// Halfway through the next version of a manifest, a checkpoint or a file of the state.
    Saving,
    SaveSynced,
    /// It has its name, and its folder is not synced.
    SaveRenamed,
    /// A target has the rows and the checkpoint, in a transaction that is still open.
    CheckpointWritten,
    PositionSaved,
    Confirmed,
}

#[derive(Debug, Clone, Copy)]
pub enum Timer {
    /// How long anything may make no progress.
    Stall,
    /// How long a sink may take to finish after a signal.
    Drain,
    /// The waits before a retry, a commit, a confirmation and a look for resyncs.
    Pace,
    /// How long a switch in a target waits for readers.
    Readers,
    /// The server's `wal_sender_timeout`.
    Walsender,
    /// How long a copy tries again while it has not passed preflight.
    FirstConnection,
    /// How long a read that involves a foreign server may give nothing.
    ForeignSilence,
}
