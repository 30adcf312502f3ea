//! A connection to the source database.

use walmask_core::diagnostic::Result;
use walmask_core::policy::AcceptedSchema;
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::connection::Connection;
use walmask_postgres::{Endpoint, Server, Sql, catalog};
use walmask_sink::SinkContext;

use crate::config::Config;

/// The source, connected.
pub struct Source<'a> {
    pub config: &'a Config,
    pub endpoint: &'a Endpoint,
    pub sql: Sql,
    pub server: Server,
}

impl<'a> Source<'a> {
    pub async fn connect(config: &'a Config) -> Result<Self> {
        let endpoint = config.source.endpoint.as_ref().map_err(Clone::clone)?;
        let sql = Sql::connect(endpoint).await?;
        let server = Server::read(&sql).await?;
        Ok(Self { config, endpoint, sql, server })
    }

    /// Whether `[source]` names a view or a foreign table, which only `copy` reads. In a pipeline that `run` has
    /// started, such a name is that of a table which a view has replaced.
    pub async fn is_only_for_copy(&self) -> Result<bool> {
        let state = self.config.state();
        if state.has_accepted() && !state.is_of_copies_only() {
            return Ok(false);
        }
        Ok(!catalog::named_views(&self.sql, &self.config.source.selection).await?.is_empty())
    }

    /// The catalog as `copy` sees it, or else as `run` does.
    pub async fn catalog(&self, is_copy: bool, accepted: &[&AcceptedSchema]) -> Result<CatalogSnapshot> {
        let Self { sql, server, config, .. } = self;
        match is_copy {
            true => CatalogSnapshot::take_for_copy(sql, server, &config.source, accepted).await,
            false => CatalogSnapshot::take(sql, server, &config.source, accepted).await,
        }
    }

    /// Opens a replication connection to the same server.
    pub(crate) async fn replication(&self) -> Result<Connection> {
        Connection::open(self.endpoint, &self.sql.address, &self.server).await
    }

    pub(crate) fn context(&self) -> SinkContext<'_> {
        SinkContext {
            database: &self.server.database,
            slot: &self.config.source.slot,
            state_dir: &self.config.state_dir,
        }
    }
}
