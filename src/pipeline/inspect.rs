//! Preflight: everything that is looked at before anything is changed. `check` and `run` share it.

use std::collections::HashMap;

use super::continuity::{Continuity, SlotPlan};
use super::retrace::retrace;
use super::{Source, ledgers, mappings};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::event::quote_identifier;
use crate::mask::Library;
use crate::policy::{History, Standing};
use crate::preflight::{self, Inputs, Review};
use crate::sink::postgres::{Delivered, Replica};
use crate::sink::{self, Command, Ledger};
use crate::source::Survey;
use crate::source::connection::{Connection, System};
use crate::source::publication::Publication;
use crate::source::slot::Slot;
use crate::source::synchronous::no_standby_warning;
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

/// In the order of the config. A sink that could not be inspected has `None` in both.
#[derive(Default)]
pub(super) struct InspectedSinks {
    pub replicas: Vec<Option<Replica>>,
    ledgers: Vec<Option<Ledger>>,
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
        // A source that has turned into a standby under a run is in the middle of a failover.
        if !starting && server.standby && server.major_version < 16 {
            let message = "the source has become a standby, which cannot decode changes before Postgres 16";
            return Err(Diagnostic::error(
                Code::SourceUnreachable,
                message,
                "promote it, or point the URL at the primary",
            ));
        }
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
            opened = Some(connection);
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
        if server.lacks_synchronous_standby && anchor.is_none() {
            // Creating the publication would wait for ever. A pipeline that has begun goes on, with the warning.
            problems
                .push(no_standby_warning().with_code(Code::UnsupportedServer).with_severity(Severity::Error));
        }
        problems.extend(preflight::publication_problems(inputs, &review));
        if let Some(name) = config.unsharded_publication() {
            let unsharded = Publication::read(&self.sql, server, name, &config.source.slot).await?;
            problems.extend(preflight::unsharded_problem(inputs, name, unsharded.as_ref()));
        }

        // A running pipeline commits its sinks, saves the anchor and moves the slot, in that order. They are read in
        // the reverse order, and the WAL's end last, so that none seems to be ahead of what it follows.
        let slot = if opened.is_some() { Some(self.read_slot(anchor.as_ref()).await) } else { None };
        let mut sink_problems = Vec::new();
        let InspectedSinks { replicas, ledgers } =
            self.inspect_sinks(inputs, &review, &mut sink_problems).await;
        let mut replication = None;
        if let Some((connection, slot)) = opened.zip(slot) {
            let planned = async { self.plan_slot(inputs, &review, slot?, &ledgers, connection).await };
            replication = planned.await.map_err(|problem| problems.push(problem)).ok();
        }
        if let Some(problem) =
            replication.as_ref().and_then(|(.., plan)| self.sharing_problem(&survey, *plan))
        {
            // These would advise altering the other pipeline's publication.
            review.problems.retain(|problem| problem.code != Code::TableLeftOut);
            problems.push(problem);
        }
        if config.rulebook.rules.need_mappings() && !resyncs.iter().any(|resync| resync.new_mappings) {
            problems.extend(mappings::check(library).await.err());
        }
        problems.append(&mut sink_problems);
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
    ) -> InspectedSinks {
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
        let (mut sinks, feed) = (InspectedSinks::default(), self.feed());
        let command = if inputs.is_copy { Command::Copy } else { Command::Run };
        for settings in &self.config.sinks {
            let inspected = match settings.postgres() {
                None => sink::check(settings, feed, command, self.config.copy.mode)
                    .await
                    .map(|ledger| (Some(ledger), None, Vec::new())),
                Some(target) => sink::postgres::inspect(
                    self.config,
                    (&settings.name, target),
                    feed,
                    &self.sql,
                    &delivered,
                )
                .await
                .map(|(replica, found)| (Some(replica.ledger.clone()), Some(replica), found)),
            };
            let (ledger, replica, found) = inspected.unwrap_or_else(|problem| (None, None, vec![problem]));
            problems.extend(
                sinks.replicas.iter().flatten().find_map(|other| replica.as_ref()?.clash(other, &delivered)),
            );
            problems.extend(found);
            sinks.replicas.push(replica);
            sinks.ledgers.push(ledger);
        }
        sinks
    }

    /// A pipeline takes tables out of its publication, and drops it in the end, which would leave another with a gap.
    fn sharing_problem(&self, survey: &Survey, plan: SlotPlan) -> Option<Diagnostic> {
        let (name, slot) = (&self.config.source.publication, &self.config.source.slot);
        let owner = survey.publication.as_ref()?.owner.as_ref().filter(|owner| owner.slot != *slot)?;
        let remedy = match plan {
            SlotPlan::Create => {
                format!(
                    "give this pipeline one of its own, such as publication = \"{slot}_tables\" under [source]"
                )
            }
            // A slot that exists can read no newer publication.
            _ if owner.is_exclusive => format!(
                "have neither pipeline alter or drop it: COMMENT ON PUBLICATION {} IS NULL",
                quote_identifier(name)
            ),
            _ => return None,
        };
        let message = format!(
            "publication {name} belongs to the pipeline of slot {}, which may alter or drop it",
            owner.slot
        );
        Some(Diagnostic::error(Code::PublicationUnusable, message, remedy))
    }

    /// Also gives the anchor as it is now, which a running pipeline may have moved since `earlier` was read.
    async fn read_slot(&self, earlier: Option<&Anchor>) -> Result<(Option<Slot>, Option<Anchor>)> {
        let name = &self.config.source.slot;
        let slot = Slot::read(&self.sql, name).await?;
        slot.as_ref().map_or(Ok(()), |slot| slot.check_fits(name))?;
        let latest = StateDir::new(&self.config.state_dir).load::<Anchor>()?;
        Ok((slot, earlier.map(|earlier| latest.unwrap_or_else(|| earlier.clone()))))
    }

    async fn plan_slot(
        &self,
        inputs: Inputs<'_>,
        review: &Review,
        (slot, anchor): (Option<Slot>, Option<Anchor>),
        ledgers: &[Option<Ledger>],
        mut connection: Connection,
    ) -> Result<(Connection, System, SlotPlan)> {
        let (source, anchor, system) = (&self.config.source, anchor.as_ref(), connection.identify().await?);
        let is_current = |ledger: &&Ledger| anchor.is_some_and(|it| it.epoch == ledger.epoch);
        let ledgers: Vec<_> = (self.config.sinks.iter().zip(ledgers))
            .filter_map(|(sink, ledger)| Some((sink, ledger.as_ref().filter(is_current)?)))
            .collect();
        let continuity = Continuity {
            source,
            server: &self.server,
            system: &system,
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
        Ok((connection, system, plan))
    }
}

/// Another database's OIDs mean nothing here. Its tables are matched by name, as if each had been replaced.
pub(super) fn forget_oids(history: &mut History) {
    for record in &mut history.tables {
        (record.oid, record.standing) = (0, Standing::Unused);
    }
}
