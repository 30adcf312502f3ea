//! The tables in schema `walmask` where the shards of a copy leave their masked rows for the leader.

use std::collections::HashMap;
use std::pin::pin;

use futures_util::SinkExt;
use tokio::runtime::Runtime;
use walmask_core::checksum::sha256;
use walmask_core::diagnostic::Result;
use walmask_core::event::TableName;

use super::session::{Session, call, connect_bare, query, start_runtime};
use crate::format::copy_text;
use crate::settings::PostgresSettings;
use crate::{BatchSlice, CopyRole, LoadRequest};

pub struct Staging {
    /// Starts the names of this job's tables.
    pub prefix: String,
    /// The prefix that all of this sink's jobs share. Only a leader has it, and drops the tables that start with it.
    owned: Option<String>,
    /// The shard's number, which starts each of its rows.
    part: u32,
    indexes: HashMap<TableName, usize>,
    session: Session,
    runtime: Option<Runtime>,
}

pub fn staged_table(prefix: &str, index: usize) -> String {
    format!("walmask.{prefix}_{index}")
}

impl Staging {
    /// `key` names the sink's row in `walmask.sinks`. A leader's own rows are one more part.
    pub fn open(settings: &PostgresSettings, key: &str, request: &LoadRequest) -> Result<Self> {
        let runtime = start_runtime()?;
        let of_sink = format!("part_{}_", &sha256(key.as_bytes())[..12]);
        let (part, owned) = match request.role {
            CopyRole::Shard(shard) => (shard.index, None),
            CopyRole::Leader { shards } => (shards, Some(of_sink.clone())),
            CopyRole::Alone => (0, None),
        };
        let mut staging = Self {
            prefix: format!("{of_sink}{}", request.job),
            owned,
            part,
            indexes: request.tables.iter().map(|(relation, _)| relation.name.clone()).zip(0..).collect(),
            session: Session::new(runtime.block_on(connect_bare(settings))?),
            runtime: None,
        };
        let begun = runtime.block_on(staging.begin(request));
        staging.runtime = Some(runtime);
        begun.map(|()| staging)
    }

    async fn begin(&mut self, request: &LoadRequest) -> Result<()> {
        self.drop_owned().await?;
        let Self { prefix, part, .. } = self;
        // An earlier try of this shard may have committed, or may still be at work.
        let mut replace = format!("select pg_advisory_xact_lock(hashtextextended('{prefix} {part}', 0));");
        for (index, (relation, _)) in request.tables.iter().enumerate() {
            let table = staged_table(prefix, index);
            if self.owned.is_some() {
                let columns: String =
                    (0..relation.fields.len()).map(|field| format!(", n{field} text")).collect();
                self.session.execute(&format!("CREATE TABLE {table} (part integer{columns})")).await?;
            }
            replace += &format!("delete from {table} where part = {part};");
        }
        let settings = "set default_transaction_isolation = 'read committed'";
        call("set up the target's connection", self.session.sql.client.batch_execute(settings)).await?;
        self.session.begin().await?;
        self.session.execute(&replace).await
    }

    async fn drop_owned(&self) -> Result<()> {
        let Some(prefix) = &self.owned else { return Ok(()) };
        let listed = "select format('walmask.%I', tablename) from pg_tables
                      where schemaname = 'walmask' and starts_with(tablename, $1)";
        for row in query(&self.session.sql, listed, &[prefix]).await? {
            let drop = format!("DROP TABLE IF EXISTS {}", row.get::<_, &str>(0));
            call("drop a staged table", self.session.sql.client.batch_execute(&drop)).await?;
        }
        Ok(())
    }

    pub fn write(&mut self, BatchSlice { batch, changes }: BatchSlice<'_>) -> Result<()> {
        let (Some(runtime), Some(&index)) = (&self.runtime, self.indexes.get(&batch.relation.name)) else {
            return Ok(());
        };
        let (start, mut data) = (format!("{}\t", self.part), Vec::new());
        for image in changes.iter().filter_map(|change| change.new) {
            data.extend_from_slice(start.as_bytes());
            copy_text::write_row(&batch.columns, image, &mut data);
        }
        let statement = format!("COPY {} FROM STDIN", staged_table(&self.prefix, index));
        let copy = async {
            let mut copy = pin!(self.session.sql.client.copy_in(&statement).await?);
            copy.send(bytes::Bytes::from(data)).await?;
            copy.finish().await.map(drop)
        };
        runtime.block_on(call(&format!("stage {}", batch.relation.name), copy))
    }

    pub fn commit(&mut self) -> Result<()> {
        self.runtime.iter().try_for_each(|runtime| runtime.block_on(self.session.commit()))
    }
}

impl Drop for Staging {
    /// What this cannot drop, the next leader does.
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        let clean_up = async {
            let give_up = self.session.sql.client.batch_execute("rollback; set lock_timeout = '2s'");
            call("end the copy", give_up).await?;
            self.drop_owned().await
        };
        // This thread may belong to another runtime.
        std::thread::scope(|scope| drop(scope.spawn(|| runtime.block_on(clean_up)).join()));
        runtime.shutdown_background();
    }
}
