//! From a passed preflight to a publication, a slot and a saved state.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_core::event::moment::now_micros;
use walmask_core::event::{Lsn, Oid};
use walmask_core::policy::AcceptedSchema;
use walmask_io::failpoint::{self, Point};
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::connection::Connection;
use walmask_postgres::source::guard::Guard;
use walmask_postgres::source::insert_publication;
use walmask_postgres::source::publication::{self, Publication};
use walmask_postgres::source::slot::{self, Exported};

use super::create_slot::create_slot;
use super::identities::Identities;
use super::lane::OpenSink;
use super::outcome::Halt;
use super::publisher::{self, SHORT_WAIT, publish, unpublish_broken};
use super::reporter::Reporter;
use super::run_state::RunState;
use super::signals::StopSignal;
use super::supervisor::SinkId;
use super::{insert_stream, mappings};
use crate::audience::{Masking, save_histories};
use crate::error::internal;
use crate::preflight::{Review, RunPlan, SinkPlan, SlotPlan, admitted};
use crate::source::Source;
use crate::state::{AuditTrail, Command, InsertStream, Resync, ShownColumns, SlotCheckpoint, StateDir};

/// In bytes of WAL, which a walsender decodes in a second or two.
const FAR_BEHIND: u64 = 256 << 20;

pub struct Started {
    pub connection: Connection,
    pub slot_checkpoint: SlotCheckpoint,
    pub catalog: CatalogSnapshot,
    /// For each audience.
    pub reviews: Vec<Review>,
    /// Those that could be opened, which is one at least.
    pub sinks: Vec<OpenSink>,
    /// If the slot was just created, the membership of each table that was published by then.
    pub founding_members: HashMap<Oid, Oid>,
}

pub struct Starter<'a> {
    pub source: &'a Source<'a>,
    pub audiences: &'a [Masking],
    pub state: &'a StateDir,
    pub reporter: &'a Reporter,
    pub stop: &'a StopSignal,
    pub run_state: &'a RunState,
    pub identities: &'a Identities,
}

impl Starter<'_> {
    /// # Errors
    /// With preflight's errors, if it found any.
    pub async fn start(&self, preflight: RunPlan, accept_change: bool) -> Result<Started, Halt> {
        let RunPlan { mut catalog, mut reviews, problems, slot_checkpoint, resyncs, sinks, replication } =
            preflight;
        let (source, config) = (self.source, self.source.config);
        let settings = &config.source;
        for (sink, inspected) in sinks.iter().enumerate() {
            inspected.as_ref().err().into_iter().flatten().for_each(|cause| self.set_aside(sink, cause));
        }
        // In the other cases, the changes to the publication below take such tables out.
        if problems.iter().any(Diagnostic::is_error)
            || catalog.publication.as_ref().is_some_and(Publication::is_shared_charge)
        {
            unpublish_broken(source, &catalog).await?;
        }
        self.reporter.warn(Failure::check(problems)?);
        let (mut connection, system, plan) =
            replication.ok_or_else(|| internal("preflight left no connection"))?;
        let epoch =
            slot_checkpoint.as_ref().filter(|_| matches!(plan, SlotPlan::Resume(_))).map(|it| &*it.epoch);
        let sinks = self.stop.unless_stopped(self.open_sinks(sinks, epoch)).await?;

        if matches!(plan, SlotPlan::Adopt(_)) {
            mappings::refuse_lost(config, self.state, sinks.iter().map(|sink| &sink.checkpoint))?;
        }
        let mappings =
            mappings::prepare(config, &self.audiences[0].mask_registry, slot_checkpoint.as_ref(), &resyncs)
                .await?;
        if slot_checkpoint.is_none() {
            self.audiences.iter().try_for_each(|it| it.config.state().forget_run())?;
        }
        let resumed = slot_checkpoint.filter(|_| matches!(plan, SlotPlan::Resume(_)));

        let mut slot_checkpoint = SlotCheckpoint {
            last_commit: resumed.as_ref().and_then(|slot_checkpoint| slot_checkpoint.last_commit),
            epoch: resumed.map_or_else(
                || format!("{}-{}", system.id, now_micros()),
                |slot_checkpoint| slot_checkpoint.epoch,
            ),
            system_id: system.id,
            timeline: system.timeline,
            standby_start: source
                .sql
                .address
                .server_start()
                .filter(|_| source.server.standby)
                .map(str::to_owned),
            database: source.server.database.clone(),
            slot: settings.slot.clone(),
            publication: 0,
            confirmed: None,
            mappings,
        };
        let inserts_from = self.start_inserts(&mut catalog, &reviews, &slot_checkpoint.epoch, plan);
        let inserts_from = self.stop.unless_stopped(inserts_from).await?;
        self.identities.inserts_from.set(inserts_from);
        let existing = catalog.publication.as_ref();
        let slot = async {
            self.stop.unless_stopped(self.publish(&catalog, &reviews, inserts_from.is_some())).await?;
            let inserts = insert_stream::read(source).await?;
            // Read before the slot is created, which then waits for all that was open as these joined.
            let publication =
                Publication::read(&source.sql, &source.server, &settings.publication, &settings.slot).await?;
            let is_own = publication.as_ref().is_some_and(|publication| publication.managed);
            self.set_guard(is_own).await?;
            if is_own {
                self.identities.watch.start();
            }
            let confirmed = match plan {
                SlotPlan::Resume(confirmed) | SlotPlan::Adopt(confirmed) => confirmed,
                SlotPlan::Create => self.replace_slot(&mut connection, &slot_checkpoint).await?.lsn,
            };
            Ok::<_, Halt>((publication, is_own, inserts, confirmed))
        };
        let slot = slot.await;
        if slot.is_err() && existing.is_none() {
            let _ = publication::remove(&source.sql, &settings.publication).await;
            if catalog.own_insert_publication().is_some() {
                let _ = publication::remove(&source.sql, &insert_publication::name(&settings.slot)).await;
            }
        }
        let (publication, is_own, inserts, confirmed) = slot?;
        catalog.insert_publication = inserts;

        self.reporter.withdraw_accepted_schemas(self.audiences);
        let records =
            reviews.iter_mut().flat_map(|review| &mut Arc::make_mut(&mut review.accepted_schema).tables);
        for record in records.filter(|record| record.is_active()) {
            let is_apart = is_own && record.is_insert_only;
            let home = if is_apart { catalog.own_insert_publication() } else { publication.as_ref() };
            // If it has left since the review, the next look must find that.
            let reviewed = catalog.publication.as_ref().filter(|_| !is_apart && plan != SlotPlan::Create);
            let member = [reviewed, home].into_iter().find_map(|it| it?.members.get(&record.oid));
            record.membership = member.map(|it| it.membership);
            // Its inserts until it joins are in no stream.
            record.late |= is_apart && (record.membership.is_none() || matches!(plan, SlotPlan::Adopt(_)));
        }
        if let Some(publication) = publication.as_ref().filter(|_| plan != SlotPlan::Create) {
            for (audience, review) in self.audiences.iter().zip(&mut reviews) {
                let accepted_schema = Arc::make_mut(&mut review.accepted_schema);
                self.snapshot_recent_members(publication, &audience.config.state(), accepted_schema).await?;
            }
        }
        (slot_checkpoint.publication, slot_checkpoint.confirmed) =
            (publication.as_ref().map_or(0, |it| it.oid), Some(confirmed));
        for (Masking { config, .. }, review) in self.audiences.iter().zip(&reviews).filter(|_| accept_change)
        {
            AuditTrail::accept(
                config,
                Command::Run,
                config.state().load()?.as_ref(),
                &review.accepted_schema,
            )?;
        }
        self.save_accepted(&reviews)?;
        failpoint::reach(Point::SchemaSaved);
        self.state.save(&slot_checkpoint)?;
        failpoint::reach(Point::SlotCheckpointSaved);
        resyncs.iter().try_for_each(Resync::done)?;
        self.audiences.iter().try_for_each(|it| it.config.state().remove::<ShownColumns>())?;
        self.run_state.claims.borrow_mut().extend(resyncs);
        self.run_state.note_reviewed(&reviews);

        let members = publication
            .iter()
            .chain(catalog.own_insert_publication())
            .flat_map(|it| &it.members)
            .filter(|_| plan == SlotPlan::Create);
        let founding_members = members.map(|(&oid, member)| (oid, member.membership)).collect();
        // Someone else's stays as it was reviewed, so that the next look finds what has changed.
        if is_own {
            catalog.publication = publication;
        }
        Ok(Started { connection, slot_checkpoint, catalog, reviews, sinks, founding_members })
    }

    /// A history that has just parted from another is saved first, since until then it reads that one's file.
    fn save_accepted(&self, reviews: &[Review]) -> Result<()> {
        let accepted: Vec<_> = reviews.iter().map(|review| &review.accepted_schema).collect();
        self.reporter.show_accepted_schemas(self.audiences, &accepted);
        save_histories(self.audiences)?;
        let mut each: Vec<_> = self.audiences.iter().map(|audience| &audience.config).zip(accepted).collect();
        each.sort_by_key(|(config, _)| Reverse(config.recipients.history.number));
        each.into_iter().try_for_each(|(config, accepted)| config.state().save_for_run(accepted))
    }

    /// Gives the place from which streams name the publication of inserts, if there is one yet.
    async fn start_inserts(
        &self,
        catalog: &mut CatalogSnapshot,
        reviews: &[Review],
        epoch: &str,
        plan: SlotPlan,
    ) -> Result<Option<Lsn>> {
        if let Some(from) = self.state.load::<InsertStream>()?.and_then(|it| it.start(epoch, catalog)) {
            return Ok(Some(from));
        }
        insert_stream::prepare(self.source, catalog, reviews, plan == SlotPlan::Create).await?;
        let Some(publication) = catalog.own_insert_publication().map(|it| it.oid) else { return Ok(None) };
        // Creating the slot waits for the open transactions.
        let has_waited =
            plan == SlotPlan::Create || self.identities.awaited_publication.get() == Some(publication);
        let Some(from) = insert_stream::find_start(self.source, has_waited).await? else { return Ok(None) };
        self.state.save(&InsertStream { epoch: epoch.to_owned(), publication, from })?;
        Ok(Some(from))
    }

    /// Preflight has said what this role cannot do.
    async fn set_guard(&self, is_own: bool) -> Result<()> {
        let (sql, settings) = (&self.source.sql, &self.source.config.source);
        let guard = Guard::read(sql, settings).await?;
        match guard.changes(settings).filter(|_| guard.may_alter && (is_own || !settings.guard)) {
            Some(statements) => sql.execute("set up the guard", &statements).await,
            None => Ok(()),
        }
    }

    fn set_aside(&self, sink: SinkId, cause: &Diagnostic) {
        self.reporter.sink_down(&self.source.config.sinks[sink].name, cause);
        self.run_state.set_aside.borrow_mut().insert(sink, cause.clone());
    }

    /// A sink that may come back is left for later, unless none opens.
    async fn open_sinks(
        &self,
        inspected: Vec<SinkPlan>,
        epoch: Option<&str>,
    ) -> Result<Vec<OpenSink>, Failure> {
        let (mut sinks, mut causes) = (Vec::new(), Vec::new());
        for (id, replica) in inspected.into_iter().enumerate().filter_map(|(id, it)| Some((id, it.ok()?))) {
            match walmask_sink::open(&self.source.config.sinks[id], self.source.context(), replica).await {
                Ok((sink, checkpoint)) => sinks.push(OpenSink { id, sink, checkpoint }),
                Err(cause) if cause.code.is_transient() => {
                    self.set_aside(id, &cause);
                    causes.push(cause);
                }
                Err(error) => return Err(error.of_sink(&self.source.config.sinks[id].name).into()),
            }
        }
        // The stream starts at the lowest position, and the others would wait until it has come to theirs.
        let position = |sink: &OpenSink| sink.checkpoint.resume_position().lsn.0;
        let is_current = |sink: &OpenSink| Some(&*sink.checkpoint.epoch) == epoch;
        let furthest = sinks.iter().filter(|sink| is_current(sink)).map(position).max().unwrap_or_default();
        let is_far_behind = |sink: &mut OpenSink| {
            is_current(sink)
                && position(sink) + FAR_BEHIND < furthest
                && !self.run_state.returning.borrow().contains_key(&sink.id)
        };
        for OpenSink { id, .. } in sinks.extract_if(.., is_far_behind) {
            let message = format!("sink {} is far behind the other sinks", self.source.config.sinks[id].name);
            self.set_aside(id, &Diagnostic::error(Code::SinkSlow, message, "nothing to do: it catches up"));
        }
        if sinks.is_empty() { Err(Failure(causes)) } else { Ok(sinks) }
    }

    /// A table whose lock is taken is left to [`super::publisher`], unless it gets no snapshot that would have the
    /// changes until then.
    async fn publish(&self, catalog: &CatalogSnapshot, reviews: &[Review], has_inserts: bool) -> Result<()> {
        let existing = catalog.publication.as_ref();
        let Source { config, sql, server, .. } = self.source;
        let (name, slot) = (&config.source.publication, &config.source.slot);
        let create = if existing.is_none() { publication::create_own(name, slot) } else { String::new() };
        let set_up = create + &publication::option_changes(existing, name, server);
        if !set_up.is_empty() {
            publication::apply(sql, &set_up).await?;
        }
        let changes = publisher::changes(&config.source, catalog, &admitted(catalog, reviews), has_inserts);
        if publish(sql, &changes, SHORT_WAIT).await? || config.source.snapshot {
            return Ok(());
        }
        let members =
            Publication::read(sql, server, name, slot).await?.map(|it| it.members).unwrap_or_default();
        let records = reviews.iter().flat_map(|review| &review.accepted_schema.tables);
        let missing = records
            .filter(|it| it.is_active() && !it.late && !it.is_insert_only && !members.contains_key(&it.oid));
        let missing: BTreeSet<_> = missing.map(|record| &record.name).collect();
        let statement = publication::alter_statement(name, "ADD", missing.into_iter());
        publication::apply(sql, &statement.unwrap_or_default()).await
    }

    /// On a server that [may miss](super::follow) the changes of a table that has just joined the publication, only a
    /// snapshot is sure to have them. So even `snapshot = "never"` takes one.
    async fn snapshot_recent_members(
        &self,
        publication: &Publication,
        state: &StateDir,
        accepted_schema: &mut AcceptedSchema,
    ) -> Result<()> {
        let source = self.source;
        if source.config.source.snapshot || !source.server.may_miss_joined_tables() {
            return Ok(());
        }
        let known_snapshots =
            state.load::<AcceptedSchema>()?.map_or(0, |accepted_schema| accepted_schema.last_snapshot_number);
        let recent =
            publication.recent_members(&source.sql, &source.server, &source.config.source.slot).await?;
        for record in accepted_schema
            .tables
            .iter_mut()
            .filter(|it| it.snapshot_number > known_snapshots && recent.contains(&it.oid))
        {
            record.late = true;
        }
        Ok(())
    }

    async fn replace_slot(
        &self,
        connection: &mut Connection,
        slot_checkpoint: &SlotCheckpoint,
    ) -> Result<Exported, Halt> {
        let source = self.source;
        // Saved first, so that after a crash the slot is known to be ours and unused.
        self.state.save(slot_checkpoint)?;
        failpoint::reach(Point::SlotAnnounced);
        slot::remove(&source.sql, &slot_checkpoint.slot).await?;
        let created = create_slot(source, connection, &slot_checkpoint.slot, self.reporter, self.stop).await;
        if matches!(created, Err(Halt::Stop)) {
            slot::remove(&source.sql, &slot_checkpoint.slot).await?;
        }
        created
    }
}
