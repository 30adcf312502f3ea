use tokio_postgres::Row;
use tokio_postgres::types::Type;
use walmask_core::diagnostic::Result;

use crate::Sql;

const DOING: &str = "read the running transactions";

/// Which transactions had ended at some moment.
///
/// A commit is streamed as soon as it is flushed, which is before other sessions can see it, and with a
/// synchronous standby long before. Until then the catalog is older than the stream.
#[derive(Clone, Default)]
pub struct Visibility {
    next: u32,
    running: Vec<u32>,
    on_standby: bool,
}

impl Visibility {
    pub async fn now(sql: &Sql) -> Result<Self> {
        // A standby does not list its running transactions, so only those before the oldest are known to have ended.
        let query = "select case when standby then txid_snapshot_xmin(s) else txid_snapshot_xmax(s) end,
                            array(select txid_snapshot_xip(s)), standby
                     from txid_current_snapshot() s, pg_is_in_recovery() standby";
        let rows = Sql::call(DOING, sql.client.query_typed(query, &[])).await?;
        let read = |row: &Row| Self::of(row.get(0), &row.get::<_, Vec<i64>>(1), row.get(2));
        Ok(rows.first().map(read).unwrap_or_default())
    }

    /// `next` is the id after the last one that has ended.
    pub fn of(next: i64, running: &[i64], on_standby: bool) -> Self {
        Self { next: next as u32, running: running.iter().map(|&id| id as u32).collect(), on_standby }
    }

    /// Exactly what a repeatable-read transaction sees. `begin` starts it and has it take its snapshot.
    /// On a primary, the first poll sends all statements.
    pub(super) async fn of_transaction(sql: &Sql, begin: impl AsyncFn() -> Result<()>) -> Result<Self> {
        if !sql.is_standby() {
            return Ok(tokio::try_join!(biased; begin(), Self::now(sql))?.1);
        }
        // A standby's snapshot lists no transactions, so each is asked for its status. The answers hold for the
        // snapshot if they are the same before and after it.
        let mut before = running_on_standby(sql, (0, Vec::new())).await?;
        loop {
            begin().await?;
            let after = running_on_standby(sql, before.clone()).await?;
            if after == before {
                return Ok(Self::of(after.0, &after.1, true));
            }
            sql.execute(DOING, "rollback").await?;
            before = running_on_standby(sql, after).await?;
        }
    }

    /// For a transaction that was streamed before this moment. A standby streams only what it has replayed.
    pub fn sees_streamed(&self, transaction: u32) -> bool {
        self.on_standby || self.sees(transaction)
    }

    /// Transaction ids wrap around, so they are compared by their distance.
    pub fn sees(&self, transaction: u32) -> bool {
        (transaction.wrapping_sub(self.next) as i32) < 0 && !self.running.contains(&transaction)
    }
}

/// The id after the last one that has ended, and the earlier ones that have not. An earlier answer spares it the
/// transactions that had ended by then.
async fn running_on_standby(sql: &Sql, (next, running): (i64, Vec<i64>)) -> Result<(i64, Vec<i64>)> {
    let query = "select txid_snapshot_xmax(s), array(
                     select id from (select unnest($2) union all
                                     select generate_series(greatest($1, txid_snapshot_xmin(s)), txid_snapshot_xmax(s) - 1)) ids(id)
                     where txid_status(id) = 'in progress' order by id)
                 from txid_current_snapshot() s";
    let parameters = [(&next as _, Type::INT8), (&running as _, Type::INT8_ARRAY)];
    let rows = Sql::call(DOING, sql.client.query_typed(query, &parameters)).await?;
    Ok(rows.first().map(|row| (row.get(0), row.get(1))).unwrap_or_default())
}
