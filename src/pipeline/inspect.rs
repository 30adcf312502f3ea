//! Preflight: everything that is looked at before anything is changed. `check` and `run` share it.

use std::collections::HashMap;

use super::continuity::{Continuity, SlotPlan};
use super::retrace::retrace;
use super::{Source, ledgers, mappings};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::mask::Library;
use crate::policy::{History, Standing};
use crate::preflight::{self, Inputs, Review};
use crate::sink;
use crate::sink::postgres::{Delivered, Replica};
use crate::source::Survey;
use crate::source::connection::{Connection, System};
use crate::source::publication::Publication;
use crate::source::slot::Slot;
use crate::state::{Anchor, Resync, StateDir};

pub struct Inspection {
    pub survey: Survey,
    /// Its problems are all that were found, also those of the server, the slot and the sinks.
    pub review: Review,
    pub(super) anchor: Option<Anchor>,
    pub(super) resyncs: Vec<Resync>,
    /// For each sink, if it is a Postgres sink that could be reached.
    pub(super) replicas: Vec<Option<Replica>>,
    /// `None` only where a problem is an error.
    pub(super) replication: Option<(Connection, System, SlotPlan)>,
}

impl Source<'_> {
    /// `starting` and `accept_change` are those of [`Inputs`].
    pub async fn inspect(
        &self,
        library: &Library,
        starting: bool,
        accept_change: bool,
    ) -> Result<Inspection> {
        let (config, server) = (self.config, &self.server);
        let state = StateDir::new(&config.state_dir);
        let resyncs = Resync::pending(&state)?;
        let (anchor, mut accepted) = state.load_pipeline()?;
        let mut problems = preflight::server_problems(server);
        let mut opened = None;
        if problems.is_empty() {
            let mut connection = self.replication().await?;
            let system = connection.identify().await?;
            if anchor.as_ref().is_some_and(|it| it.system_id != system.id || it.database != server.database) {
                accepted.iter_mut().for_each(forget_oids);
            }
            opened = Some((connection, system));
        }

        let survey =
            Survey::take(&self.sql, server, &config.source, accepted.as_ref().unwrap_or(&History::default()))
                .await?;
        let inputs = Inputs {
            resyncs: &resyncs,
            accept_change,
            starting,
            ..self.inputs(library, &survey, accepted.as_ref())
        };
        let mut review = preflight::review(inputs);
        problems.extend(preflight::standby_warning(server));
        problems.extend(preflight::publication_problems(inputs, &review));
        if let Some(name) = config.unsharded_publication() {
            let unsharded = Publication::read(&self.sql, server, name, &config.source.slot).await?;
            problems.extend(preflight::unsharded_problem(inputs, name, unsharded.as_ref()));
        }

        let mut replication = None;
        if let Some((connection, system)) = opened {
            match self.plan_slot(inputs, &review, anchor.as_ref(), &system, connection).await {
                Ok((connection, plan)) => replication = Some((connection, system, plan)),
                Err(problem) => problems.push(problem),
            }
        }
        if config.rulebook.rules.need_mappings() && !resyncs.iter().any(|resync| resync.new_mappings) {
            problems.extend(mappings::check(library).await.err());
        }
        let replicas = self.inspect_sinks(inputs, &review, &mut problems).await;
        problems.append(&mut review.problems);
        problems.dedup();
        review.problems = problems;
        Ok(Inspection { survey, review, anchor, resyncs, replicas, replication })
    }

    pub(super) async fn inspect_sinks(
        &self,
        inputs: Inputs<'_>,
        review: &Review,
        problems: &mut Vec<Diagnostic>,
    ) -> Vec<Option<Replica>> {
        let survey = inputs.survey;
        let records: HashMap<_, _> =
            review.history.tables.iter().filter(|it| it.is_active()).map(|it| (it.oid, it)).collect();
        let delivered = review.tables.iter().filter_map(|reviewed| {
            let masker = reviewed.masker.as_ref()?;
            let filtered = !masker.plan.filters.is_empty() || survey.row_filter(reviewed.oid).is_some();
            let (table, record) = (survey.table(reviewed.oid)?, records.get(&reviewed.oid)?);
            // A copy has its own rule for a table that has rows.
            let is_asked = |sink: &&str| {
                inputs.is_copy || inputs.resyncs.iter().any(|resync| resync.covers(&table.name, sink))
            };
            let resynced_for = self.config.sinks.iter().map(|sink| &*sink.name).filter(is_asked).collect();
            Some(Delivered {
                table,
                masker,
                record,
                filtered,
                resynced_for,
                is_first_run: inputs.is_copy || inputs.accepted.is_none(),
            })
        });
        let delivered: Vec<_> = delivered.collect();
        let mut replicas: Vec<Option<Replica>> = Vec::new();
        for settings in &self.config.sinks {
            let inspected = match settings.postgres() {
                None => sink::check(settings, self.feed()).await.map(|()| (None, Vec::new())),
                Some(target) => sink::postgres::inspect(
                    self.config,
                    (&settings.name, target),
                    self.feed(),
                    &self.sql,
                    &delivered,
                )
                .await
                .map(|(replica, found)| (Some(replica), found)),
            };
            let (replica, found) = inspected.unwrap_or_else(|problem| (None, vec![problem]));
            problems.extend(
                replicas.iter().flatten().find_map(|other| replica.as_ref()?.clash(other, &delivered)),
            );
            replicas.push(replica);
            problems.extend(found);
        }
        replicas
    }

    async fn plan_slot(
        &self,
        inputs: Inputs<'_>,
        review: &Review,
        anchor: Option<&Anchor>,
        system: &System,
        mut connection: Connection,
    ) -> Result<(Connection, SlotPlan)> {
        let (config, source) = (self.config, &self.config.source);
        let slot = Slot::read(&self.sql, &source.slot).await?;
        slot.as_ref().map_or(Ok(()), |slot| slot.check_fits(&source.slot))?;
        // Beside a running pipeline the slot has moved since the anchor was read. The anchor is saved before each move.
        let latest = StateDir::new(&config.state_dir).load::<Anchor>()?;
        let anchor = anchor.and(latest.as_ref()).or(anchor);
        // A ledger that cannot be read is reported with its sink.
        let mut ledgers = Vec::new();
        for sink in &config.sinks {
            let ledger = sink::read_ledger(sink, self.feed()).await.ok();
            ledgers.extend(
                ledger
                    .filter(|ledger| anchor.is_some_and(|it| it.epoch == ledger.epoch))
                    .map(|ledger| (sink, ledger)),
            );
        }
        let continuity = Continuity {
            source,
            server: &self.server,
            system,
            server_start: self.sql.address.server_start(),
            slot: slot.as_ref(),
            publication: inputs.survey.publication.as_ref(),
            delivered: ledgers.iter().map(|(_, ledger)| ledger.position.lsn).max().unwrap_or_default(),
        };
        let is_elsewhere = anchor.is_some_and(|anchor| anchor.system_id != system.id);
        let starts_over =
            inputs.resyncs.iter().any(|resync| resync.tables.is_none() && resync.sink.is_none());
        let mut plan = continuity.plan(anchor, &mut connection).await;
        if let (Ok(SlotPlan::Resume(_)), Some(anchor), Some(slot), true) = (&plan, anchor, &slot, self.is_run)
        {
            let gap;
            (connection, gap) = retrace(self, connection, anchor, slot).await?;
            plan = gap.map_or(plan, Err);
        }
        let plan = match plan {
            // On another server, a slot of this name is someone else's.
            Err(problem) if problem.code == Code::Gap && starts_over && is_elsewhere => {
                continuity.plan_first()?
            }
            Err(problem) if problem.code == Code::Gap && starts_over => SlotPlan::Create,
            plan => plan?,
        };
        match plan {
            SlotPlan::Create if slot.is_none() && self.server.free_slots <= 0 => {
                let remedy = "drop an unused slot, or raise max_replication_slots";
                return Err(Diagnostic::error(Code::NoFreeSlot, "all replication slots are taken", remedy));
            }
            SlotPlan::Resume(confirmed) => {
                ledgers.iter().try_for_each(|(sink, ledger)| {
                    ledgers::check_current(ledger, sink, &review.history, confirmed)
                })?;
            }
            _ => {}
        }
        Ok((connection, plan))
    }
}

/// Another database's OIDs mean nothing here. Its tables are matched by name, as if each had been replaced.
pub(super) fn forget_oids(history: &mut History) {
    for record in &mut history.tables {
        (record.oid, record.standing) = (0, Standing::Unused);
    }
}
