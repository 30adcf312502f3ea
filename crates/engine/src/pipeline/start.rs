//! From a passed preflight to a publication, a slot and a saved state.

use std::collections::HashMap;
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_core::event::moment::now_micros;
use walmask_core::event::{Lsn, Oid};
use walmask_core::policy::AcceptedSchema;
use walmask_io::failpoint::{self, Point};
use walmask_mask::MaskRegistry;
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
use super::schema_tracker::Schema;
use super::signals::StopSignal;
use super::supervisor::SinkId;
use super::{insert_stream, mappings};
use crate::error::internal;
use crate::preflight::{Review, RunPlan, SinkPlan, SlotPlan};
use crate::source::Source;
use crate::state::{InsertStream, Resync, ShownColumns, SlotCheckpoint, StateDir};

/// In bytes of WAL, which a walsender decodes in a second or two.
const FAR_BEHIND: u64 = 256 << 20;

pub struct Started {
    pub connection: Connection,
    pub slot_checkpoint: SlotCheckpoint,
    pub schema: Schema,
    /// Those that could be opened, which is one at least.
    pub sinks: Vec<OpenSink>,
    /// If the slot was just created, the membership of each table that was published by then.
    pub founding_members: HashMap<Oid, Oid>,
}

pub struct Starter<'a> {
    pub source: &'a Source<'a>,
    pub mask_registry: &'a MaskRegistry,
    pub state: &'a StateDir,
    pub reporter: &'a Reporter,
    pub stop: &'a StopSignal,
    pub run_state: &'a RunState,
    pub identities: &'a Identities,
}

impl Starter<'_> {
    /// # Errors
    /// With preflight's errors, if it found any.
    pub async fn start(&self, preflight: RunPlan) -> Result<Started, Halt> {
        let RunPlan { mut catalog, mut review, slot_checkpoint, resyncs, sinks, replication } = preflight;
        let (source, config) = (self.source, self.source.config);
        let settings = &config.source;
        for (sink, inspected) in sinks.iter().enumerate() {
            inspected.as_ref().err().into_iter().flatten().for_each(|cause| self.set_aside(sink, cause));
        }
        // In the other cases, the changes to the publication below take such tables out.
        if review.problems.iter().any(Diagnostic::is_error)
            || catalog.publication.as_ref().is_some_and(Publication::is_shared_charge)
        {
            unpublish_broken(source, &catalog).await?;
        }
        self.reporter.warn(Failure::check(std::mem::take(&mut review.problems))?);
        let (mut connection, system, plan) =
            replication.ok_or_else(|| internal("preflight left no connection"))?;
        let epoch =
            slot_checkpoint.as_ref().filter(|_| matches!(plan, SlotPlan::Resume(_))).map(|it| &*it.epoch);
        let sinks = self.stop.unless_stopped(self.open_sinks(sinks, epoch)).await?;

        if matches!(plan, SlotPlan::Adopt(_)) {
            mappings::refuse_lost(config, self.state, sinks.iter().map(|sink| &sink.checkpoint))?;
        }
        let mappings =
            mappings::prepare(config, self.mask_registry, slot_checkpoint.as_ref(), &resyncs).await?;
        if slot_checkpoint.is_none() {
            self.state.remove::<AcceptedSchema>()?;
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
        let inserts_from = self.start_inserts(&mut catalog, &review, &slot_checkpoint.epoch, plan);
        let inserts_from = self.stop.unless_stopped(inserts_from).await?;
        self.identities.inserts_from.set(inserts_from);
        let existing = catalog.publication.as_ref();
        let slot = async {
            self.stop.unless_stopped(self.publish(&catalog, &review, inserts_from.is_some())).await?;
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

        self.reporter.withdraw_accepted_schema();
        let accepted_schema = Arc::make_mut(&mut review.accepted_schema);
        for record in accepted_schema.tables.iter_mut().filter(|record| record.is_active()) {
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
            self.snapshot_recent_members(publication, accepted_schema).await?;
        }
        (slot_checkpoint.publication, slot_checkpoint.confirmed) =
            (publication.as_ref().map_or(0, |it| it.oid), Some(confirmed));
        self.reporter.save_accepted_schema(&review.accepted_schema)?;
        failpoint::reach(Point::SchemaSaved);
        self.state.save(&slot_checkpoint)?;
        failpoint::reach(Point::SlotCheckpointSaved);
        resyncs.iter().try_for_each(Resync::done)?;
        self.state.remove::<ShownColumns>()?;
        self.run_state.claims.borrow_mut().extend(resyncs);
        self.run_state.note_reviewed(&review.accepted_schema);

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
        Ok(Started {
            connection,
            slot_checkpoint,
            schema: Schema::new(catalog, review),
            sinks,
            founding_members,
        })
    }

    /// Gives the place from which streams name the publication of inserts, if there is one yet.
    async fn start_inserts(
        &self,
        catalog: &mut CatalogSnapshot,
        review: &Review,
        epoch: &str,
        plan: SlotPlan,
    ) -> Result<Option<Lsn>> {
        if let Some(from) = self.state.load::<InsertStream>()?.and_then(|it| it.start(epoch, catalog)) {
            return Ok(Some(from));
        }
        insert_stream::prepare(self.source, catalog, review, plan == SlotPlan::Create).await?;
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
    async fn publish(&self, catalog: &CatalogSnapshot, review: &Review, has_inserts: bool) -> Result<()> {
        let existing = catalog.publication.as_ref();
        let Source { config, sql, server, .. } = self.source;
        let (name, slot) = (&config.source.publication, &config.source.slot);
        let create = if existing.is_none() { publication::create_own(name, slot) } else { String::new() };
        let set_up = create + &publication::option_changes(existing, name, server);
        if !set_up.is_empty() {
            publication::apply(sql, &set_up).await?;
        }
        let changes = publisher::changes(&config.source, catalog, review, has_inserts);
        if publish(sql, &changes, SHORT_WAIT).await? || config.source.snapshot {
            return Ok(());
        }
        let members =
            Publication::read(sql, server, name, slot).await?.map(|it| it.members).unwrap_or_default();
        let records = review.accepted_schema.tables.iter();
        let missing = records
            .filter(|it| it.is_active() && !it.late && !it.is_insert_only && !members.contains_key(&it.oid));
        let statement = publication::alter_statement(name, "ADD", missing.map(|record| &record.name));
        publication::apply(sql, &statement.unwrap_or_default()).await
    }

    /// On a server that [may miss](super::follow) the changes of a table that has just joined the publication, only a
    /// snapshot is sure to have them. So even `snapshot = "never"` takes one.
    async fn snapshot_recent_members(
        &self,
        publication: &Publication,
        accepted_schema: &mut AcceptedSchema,
    ) -> Result<()> {
        let source = self.source;
        if source.config.source.snapshot || !source.server.may_miss_joined_tables() {
            return Ok(());
        }
        let known_snapshots = self
            .state
            .load::<AcceptedSchema>()?
            .map_or(0, |accepted_schema| accepted_schema.last_snapshot_number);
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
