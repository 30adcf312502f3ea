//! All that a review may look at.

use walmask_core::diagnostic::Diagnostic;
use walmask_core::event::{Table, TableName};
use walmask_core::policy::{AcceptedSchema, MaskSpec};
use walmask_mask::MaskRegistry;
use walmask_postgres::Server;
use walmask_postgres::source::CatalogSnapshot;

use crate::config::{Config, RuleConfig};
use crate::state::Resync;

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// That of one audience.
    pub config: &'a Config,
    /// The config's, unless the console tries others.
    pub rule_config: &'a RuleConfig,
    pub mask_registry: &'a MaskRegistry,
    pub server: &'a Server,
    pub catalog: &'a CatalogSnapshot,
    /// `None` before the first run.
    pub accepted: Option<&'a AcceptedSchema>,
    /// While there is none, what the pipeline's other histories have accepted.
    pub precedents: &'a [AcceptedSchema],
    pub resyncs: &'a [Resync],
    pub accept_change: bool,
    /// The columns that `check` or a refusal has named, and that `accept_change` may therefore let out.
    pub shown: &'a [String],
    /// What has gone wrong with single tables since the last review.
    pub faults: &'a [Diagnostic],
    /// The suspended tables that are to be tried again.
    pub retried: &'a [TableName],
    /// Whether a delivered table that a migration has broken is suspended, and not refused.
    pub may_suspend: bool,
    /// Whether the config was just read. Later, a name that stops matching is no mistake in it.
    pub starting: bool,
    /// Whether it is for `copy`, which reads no changes.
    pub is_copy: bool,
}

impl<'a> Inputs<'a> {
    /// For a review in the middle of a run: nothing is resynced or newly accepted.
    pub fn new(
        config: &'a Config,
        server: &'a Server,
        mask_registry: &'a MaskRegistry,
        catalog: &'a CatalogSnapshot,
        accepted: Option<&'a AcceptedSchema>,
    ) -> Self {
        Self {
            config,
            rule_config: &config.rule_config,
            mask_registry,
            server,
            catalog,
            accepted,
            precedents: &[],
            resyncs: &[],
            accept_change: false,
            shown: &[],
            faults: &[],
            retried: &[],
            may_suspend: false,
            starting: false,
            is_copy: false,
        }
    }

    /// Whether nothing at all has been accepted, so that no column is held back for being new.
    pub(crate) fn is_first_review(&self) -> bool {
        self.accepted.is_none() && self.precedents.is_empty()
    }

    /// A mask that does not exist is reported once by name, and counts as having one output.
    pub(super) fn outputs_of(&self, mask: &MaskSpec) -> usize {
        self.mask_registry.outputs(mask, []).unwrap_or(1)
    }

    pub(super) fn faults_of(self, table: &TableName) -> impl Iterator<Item = &'a Diagnostic> {
        let is_own =
            move |fault: &Diagnostic| self.config.sinks.iter().any(|sink| fault.affects_sink(&sink.name));
        self.faults.iter().filter(move |fault| fault.is_about(table) && is_own(fault))
    }

    pub(super) fn is_resynced(&self, table: &Table) -> bool {
        self.is_resynced_by_name(&table.name)
    }

    pub(super) fn is_resynced_by_name(&self, table: &TableName) -> bool {
        let covered = |sink: &str| self.resyncs.iter().any(|resync| resync.covers(table, sink));
        !self.resyncs.is_empty() && self.config.sinks.iter().all(|sink| covered(&sink.name))
    }
}
