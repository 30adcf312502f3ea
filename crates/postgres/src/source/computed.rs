//! What reading a view or a foreign table takes, whose rows are made as they are read.

use std::time::Duration;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Field, RelationKind, Table, quote_identifier};
use walmask_io::failpoint::{self, Timer};
use walmask_sdk::Kind;

use crate::{Sql, quote_literal, within_stall};

/// A foreign server may rightly sort or count for long before it gives a row.
const FOREIGN_SILENCE: Duration = Duration::from_secs(3600);

/// Has a row if a foreign table is among `$1` or below them. A backend that waits for one then looks out for the end
/// of its own connection, and does not keep the snapshot and the locks. Not every system can do that.
const WATCH_FOREIGN: &str = "
    with recursive tree(member) as (
        select unnest($1::oid[]) union select inhrelid from tree join pg_inherits on inhparent = member)
    select case when version() ~ 'linux' then set_config('client_connection_check_interval', '2s', true) end
    where exists (select from tree join pg_foreign_table on ftrelid = member)";

/// How long a read may give nothing.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    Stall,
    Foreign,
    /// The source itself is at work, as while it sorts.
    Endless,
}

impl Patience {
    /// For a statement on the table that may take long. It comes after the table's search path is set.
    pub async fn of(sql: &Sql, table: &Table) -> Result<Self> {
        if table.kind.is_stored() && table.partitions_without_wal.is_empty() {
            return Ok(Self::Endless);
        }
        let bases = table.derivation.bases.iter().filter(|it| it.access.is_some()).map(|it| it.oid);
        let read = Vec::from_iter(bases.chain([table.oid]));
        let is_local = sql.query("read the catalog", WATCH_FOREIGN, &[&read]).await?.is_empty();
        Ok(if is_local { Self::Endless } else { Self::Foreign })
    }

    /// `doing` completes "cannot …".
    pub async fn wait<T>(self, doing: &str, work: impl Future<Output = T>) -> Result<T> {
        let limit = match self {
            Self::Stall => return within_stall(doing, work).await,
            Self::Endless => return Ok(work.await),
            Self::Foreign => failpoint::shorten(Timer::ForeignSilence, FOREIGN_SILENCE),
        };
        tokio::time::timeout(limit, work).await.map_err(|_| {
            let message =
                format!("cannot {doing}: no answer in {} s, with a foreign server to ask", limit.as_secs());
            Diagnostic::error(Code::Stalled, message, "check that foreign server, its locks and the network")
        })
    }
}

/// The time zone in which a view is evaluated, where that is not UTC.
pub(super) struct ViewZone(String);

impl ViewZone {
    /// For a view, sets the role's own zone until the transaction's settings are undone.
    pub async fn enter(sql: &Sql, table: &Table) -> Result<Option<Self>> {
        if table.kind != RelationKind::View {
            return Ok(None);
        }
        // NULL stands for the default.
        let set =
            sql.query_one("set the time zone", "select set_config('TimeZone', null, true)", &[]).await?;
        let zone: String = set.get(0);
        Ok((!["UTC", "GMT"].contains(&zone.trim_start_matches("Etc/"))).then_some(Self(zone)))
    }

    /// Has the values of `query` printed in UTC. One setting decides both that and how the view is evaluated, so it is
    /// switched around each value that is a `timestamptz`, or may hold one as a range or a composite does.
    pub fn print_in_utc(&self, query: &str, fields: &[Field]) -> String {
        let switch = |zone: &str| format!("left(set_config('TimeZone', {}, true), 0)", quote_literal(zone));
        let (there, back) = (switch("UTC"), switch(&self.0));
        let printed =
            fields.iter().map(|field| match (field.data_type.kind(), quote_identifier(&field.name)) {
                (Kind::TimestampTz | Kind::Other, name) => {
                    format!("case when num_nulls({name}) = 0 then {there} || concat({name}) || {back} end")
                }
                (_, name) => name,
            });
        // The offset keeps the view's expressions from being moved between the switches.
        format!("select {} from ({query} offset 0) evaluated", Vec::from_iter(printed).join(", "))
    }
}
