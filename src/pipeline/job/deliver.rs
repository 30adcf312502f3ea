//! One attempt at a copy: plan, read, seal every sink, and only then commit each.

use std::cell::Cell;
use std::collections::HashSet;

use serde_json::json;
use tokio::time::sleep;

use super::lent::Lent;
use super::passes::{self, Pass};
use super::plan::{Plan, PlannedTable};
use super::removal::{self, Mirror};
use super::rendezvous::{Call, POLL};
use super::{Job, gaps};
use crate::diagnostic::{Code, Diagnostic, Failure, Result};
use crate::event::{Lsn, Position};
use crate::failpoint::{self, Point};
use crate::pipeline::ledgers::Ledgers;
use crate::pipeline::stages::Stages;
use crate::pipeline::{Halt, Source, mappings, unless_stopped};
use crate::postgres::Sql;
use crate::sink::{self, Ledger, Mark, Order, Role, Sink, Treatment};
use crate::source::snapshot::Snapshot;
use crate::state::{CopyHistory, SinkReceipt};

impl Job<'_> {
    pub(super) async fn attempt(&mut self) -> Result<(), Halt> {
        let (stop, role) = (self.stop.clone(), self.options.role);
        let source = unless_stopped(&stop, async { Ok(Source::connect(self.config).await?) }).await?;
        let Some((mut plan, snapshot, call)) = unless_stopped(&stop, self.prepare(&source)).await? else {
            tracing::info!("the leader already has this shard's rows");
            self.receipt.get_or_insert_default();
            return Ok(());
        };
        let tables = std::mem::take(&mut plan.tables);
        let mut passes =
            unless_stopped(&stop, async { Ok(passes::plan(&tables, &snapshot, role).await?) }).await?;
        let found =
            async { Ok(gaps::find(self.config, &plan, &mut passes, &snapshot, &self.library).await?) };
        let warnings = unless_stopped(&stop, found).await?;
        self.warn(warnings);
        let mut mirrors =
            unless_stopped(&stop, async { Ok(removal::plan(self.config, &plan, &mut passes).await?) })
                .await?;
        self.warn(passes.iter().filter_map(Pass::warning));
        let sinks = self.open_sinks(&source, &mut plan, (&tables, &mirrors), (&snapshot, &call)).await?;
        for mirror in &mut mirrors {
            let Some(sink) = &sinks[mirror.sink] else { continue };
            let removed = async { Ok(mirror.remove(sink, &snapshot, &self.library).await?) };
            let warning = unless_stopped(&stop, removed).await?;
            self.warn(warning);
        }
        let accepted = CopyHistory { origin: plan.origin, history: plan.review.history };
        // From here on rows may be out, so a column that comes later is a new one.
        if plan.is_first && !matches!(role, Role::Shard(_)) {
            self.state.save(&accepted)?;
        }
        self.receipt.get_or_insert_default().note_fingerprints(&accepted.history);
        if let Role::Leader { shards } = role {
            source.announce(&call).await?;
            self.has_called_shards = true;
            tracing::info!("holding snapshot {} for {shards} shards", call.snapshot);
        }

        let mut ledgers = self.next_ledgers(plan.ledgers, &tables, call.lsn);
        self.send_rows(&source, (&snapshot, &call), &passes, &sinks, &mut ledgers).await?;
        drop(snapshot);
        for sink in sinks.iter().flatten() {
            unless_stopped(&stop, async { Ok(sink.call(|extract| extract.seal()).await?) }).await?;
        }
        for mirror in &mirrors {
            let Some(sink) = &sinks[mirror.sink] else { continue };
            unless_stopped(&stop, async { Ok(mirror.refuse_loss(sink).await?) }).await?;
        }
        for (index, (sink, ledger)) in sinks.iter().zip(&mut ledgers).enumerate() {
            let sent = sink.as_ref().map(Lent::rows).unwrap_or_default();
            mirrors.iter().filter(|it| it.sink == index).for_each(|mirror| mirror.note_rows(&sent, ledger));
        }
        if let Role::Shard(shard) = role {
            failpoint::reach(Point::Committing);
            unless_stopped(&stop, async { Ok(source.end_shard(&call, shard).await?) }).await?;
        }
        self.commit(sinks, ledgers, &accepted).await?;
        if let Role::Leader { .. } = role {
            source.dismiss_shards(&call).await;
        }
        Ok(())
    }

    /// Gives `None` for a shard that an earlier process has done.
    async fn prepare(&mut self, source: &Source<'_>) -> Result<Option<(Plan, Snapshot, Call)>, Halt> {
        let mut called = None;
        if let Role::Shard(shard) = self.options.role {
            let call = called.insert(source.await_call(self.options.patience).await?);
            if !source.begin_shard(call, shard).await? {
                return Ok(None);
            }
        }
        let mut plan = source.plan_copy(&self.library, self.options, Some(&self.epoch)).await?;
        self.warn(Failure::check(std::mem::take(&mut plan.review.problems))?);
        let digest = self.digest(&plan);
        if called.as_ref().is_some_and(|call| call.plan != digest) {
            let message = "this shard would copy other tables or mask them otherwise than its leader";
            let remedy = "give it the leader's config, key, flags, number of shards and state directory";
            return Err(Diagnostic::error(Code::ShardFailed, message, remedy).into());
        }
        if self.config.rulebook.rules.need_mappings() {
            mappings::prepare(&self.library).await?;
        }

        let tables: Vec<_> = plan.tables.iter().map(|planned| &planned.table).collect();
        let lsn = match &called {
            Some(call) => call.lsn,
            None => source.sql.wal_end().await?,
        };
        let sql = Sql::connect_to(source.endpoint, &source.sql.address).await?;
        let snapshot =
            Snapshot::begin(sql, called.as_ref().map(|call| &*call.snapshot), lsn, &tables).await?;
        snapshot.confirm_unchanged(&source.sql, &tables).await?;
        failpoint::reach(Point::SnapshotBegun);
        let (mut snapshot, name) = match self.options.role {
            Role::Shard(shard) => (snapshot.for_shard(shard), String::new()),
            Role::Alone => {
                (snapshot.in_parallel(source.endpoint, self.config.source.copy_connections), String::new())
            }
            Role::Leader { .. } => snapshot.export().await.map(|name| (snapshot, name))?,
        };
        let micros = match (&called, self.options.role) {
            (Some(call), _) => call.micros,
            (None, Role::Leader { .. }) => source.connected_micros().await?,
            (None, _) => snapshot.origin.micros,
        };
        snapshot.origin.micros = micros;
        Ok(Some((plan, snapshot, called.unwrap_or(Call { plan: digest, lsn, snapshot: name, micros }))))
    }

    /// Covers all that decides which rows a process reads and what it makes of them, the key included.
    fn digest(&self, plan: &Plan) -> String {
        let records = plan.review.history.tables.iter().filter(|record| record.is_active()).map(|record| {
            let columns: Vec<_> =
                record.live_columns().map(|it| json!([it.name, it.fate, it.fingerprint])).collect();
            json!([record.oid, record.name, record.filter, columns])
        });
        let tables = plan.tables.iter().map(|planned| {
            let continues: Vec<_> =
                planned.needs.iter().flatten().map(|need| need.reached.is_some()).collect();
            json!([planned.row_filter, planned.increment.as_ref().map(|it| format!("{it:?}")), continues])
        });
        let shards = match self.options.role {
            Role::Alone => 0,
            Role::Leader { shards } => shards,
            Role::Shard(shard) => shard.count,
        };
        let all: Vec<_> = records.chain(tables).collect();
        self.library.keyring.fingerprint(&json!([shards, all]).to_string())[..8].to_owned()
    }

    /// Gives `None` for a sink that an earlier attempt has finished.
    async fn open_sinks(
        &self,
        source: &Source<'_>,
        plan: &mut Plan,
        (tables, mirrors): (&[PlannedTable], &[Mirror<'_>]),
        (snapshot, call): (&Snapshot, &Call),
    ) -> Result<Vec<Option<Lent>>> {
        let (mut sinks, role) = (Vec::new(), self.options.role);
        for (index, settings) in self.config.sinks.iter().enumerate() {
            // What an earlier attempt sent cannot be taken back, but it can be declared void.
            let may_have_rows =
                self.receipt.is_some() && settings.file().is_none() && settings.postgres().is_none();
            let replaced: HashSet<_> =
                mirrors.iter().filter(|it| it.sink == index).filter_map(Mirror::replaced).collect();
            let ordered = tables.iter().filter_map(|planned| {
                let treatment = planned.needs[index].as_ref()?.treatment;
                let is_void =
                    may_have_rows && treatment == Treatment::Fill || replaced.contains(&planned.table.name);
                Some((planned.masker.output.clone(), if is_void { Treatment::Replace } else { treatment }))
            });
            let order = Order { job: call.job(), role, origin: snapshot.origin, tables: ordered.collect() };
            // Opening also finishes a commit that was cut short.
            let (extract, ledger) =
                sink::open_extract(settings, source.feed(), plan.replicas[index].take(), order).await?;
            let planned_on = &plan.ledgers[index];
            if !matches!(role, Role::Shard(_))
                && (&ledger.epoch, ledger.position) != (&planned_on.epoch, planned_on.position)
            {
                let message = format!("sink {} changed just as the copy began", settings.name);
                return Err(Diagnostic::error(
                    Code::CatalogChanged,
                    message,
                    "let only one walmask write to it",
                ));
            }
            let names = tables.iter().map(|planned| planned.table.name.to_string());
            sinks.push((ledger.epoch != self.epoch).then(|| Lent::new(extract, names)));
        }
        Ok(sinks)
    }

    /// What each sink is to commit, still without the new bookmarks.
    fn next_ledgers(&self, mut ledgers: Vec<Ledger>, tables: &[PlannedTable], lsn: Lsn) -> Vec<Ledger> {
        for ledger in &mut ledgers {
            (ledger.epoch, ledger.position) = (self.epoch.clone(), Position::between_transactions(lsn));
            for name in tables.iter().map(|planned| planned.table.name.to_string()) {
                ledger.bookmarks.remove(&name);
                ledger.tables.insert(name, Mark { copy: 1, copied_at: Some(lsn) });
            }
        }
        ledgers
    }

    /// A leader also waits for its shards.
    async fn send_rows(
        &self,
        source: &Source<'_>,
        (snapshot, call): (&Snapshot, &Call),
        passes: &[Pass<'_>],
        sinks: &[Option<Lent>],
        ledgers: &mut [Ledger],
    ) -> Result<(), Halt> {
        let lent =
            sinks.iter().map(|sink| sink.clone().map(|sink| Box::new(sink) as Box<dyn Sink>)).collect();
        let stages = Stages::start(self.config, lent, &Ledgers(ledgers.to_vec()), &self.metrics)?;
        let (role, awaits_shards) = (self.options.role, Cell::new(true));
        let read = async {
            for pass in passes {
                let bookmarks =
                    pass.read((snapshot, role), &stages, &self.library.keyring, &self.metrics).await?;
                for (ledger, bookmark) in ledgers.iter_mut().zip(bookmarks) {
                    ledger.bookmarks.extend(bookmark.map(|it| (pass.planned.table.name.to_string(), it)));
                }
            }
            while awaits_shards.get() {
                snapshot.check_alive().await?;
                sleep(POLL).await;
            }
            Ok(())
        };
        let shards = async {
            if let Role::Leader { shards } = role {
                source.await_shards(call, shards, self.options.patience).await?;
            }
            awaits_shards.set(false);
            Ok(())
        };
        let sent = tokio::select! {
            sent = unless_stopped(&self.stop, async { tokio::try_join!(shards, read).map(drop) }) => sent,
            () = stages.broken() => Err(Halt::Restart),
        };
        stages.finish().await?;
        sent
    }

    async fn commit(
        &mut self,
        sinks: Vec<Option<Lent>>,
        ledgers: Vec<Ledger>,
        accepted: &CopyHistory,
    ) -> Result<()> {
        let is_shard = matches!(self.options.role, Role::Shard(_));
        let receipt = self.receipt.get_or_insert_default();
        for ((settings, sink), ledger) in self.config.sinks.iter().zip(sinks).zip(ledgers) {
            let Some(sink) = sink else { continue };
            // Noted first, since a commit whose answer is lost may have gone through.
            receipt
                .sinks
                .insert(settings.name.clone(), SinkReceipt { position: ledger.position, rows: sink.rows() });
            if !is_shard {
                failpoint::reach(Point::Committing);
                sink.call(move |extract| extract.commit(&ledger)).await?;
                failpoint::reach(Point::Committed);
                tracing::info!("sink {} has the copy", settings.name);
            }
        }
        if is_shard { Ok(()) } else { self.state.save(accepted).and_then(|()| self.state.save(receipt)) }
    }
}
