//! What a sink has made in its target besides tables, and what it has left out. A table in schema `walmask` has that,
//! and commits with the objects.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_postgres::Sql;

use super::object::{Key, Kind};
use crate::postgres::backfill::digest;
use crate::postgres::session::{Session, call, query};

const STORING: &str = "record the schema's objects";
/// The `kind` of a row for something that is left out. Its `record` is the reason.
const LEFT_OUT: &str = "left out";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// A digest of the statement that made it, and the source's version of it.
    pub source: String,
    pub version: String,
    /// A digest of how the target printed it then. Empty until that has been read.
    pub target: String,
    /// For an enum, the labels that the source had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// For one that has had to make way, the statements that give its successor what people had added.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub additions: Vec<String>,
}

pub struct Records {
    table: String,
    exists: bool,
    pub objects: BTreeMap<Key, Record>,
    /// Each with why.
    pub left_out: BTreeMap<String, String>,
    /// As the table has them, by kind and name.
    stored: BTreeMap<(String, String), String>,
}

impl Records {
    /// `key` names the sink's row in `walmask.sinks`.
    pub async fn read(sql: &Sql, key: &str) -> Result<Self> {
        let name = format!("objects_{}", digest(key));
        let find = "select from pg_tables where schemaname = 'walmask' and tablename = $1";
        let (exists, table) = (!query(sql, find, &[&name]).await?.is_empty(), format!("walmask.{name}"));
        let select = format!("select kind, name, record from {table}");
        let rows = if exists { query(sql, &select, &[]).await? } else { Vec::new() };
        let stored: BTreeMap<(String, String), String> =
            rows.iter().map(|it| ((it.get(0), it.get(1)), it.get(2))).collect();
        let (mut objects, mut left_out) = (BTreeMap::new(), BTreeMap::new());
        for ((kind, name), record) in stored.clone() {
            match (Kind::named(&kind), serde_json::from_str(&record)) {
                _ if kind == LEFT_OUT => drop(left_out.insert(name, record)),
                (Some(kind), Ok(record)) => drop(objects.insert(Key { kind, name }, record)),
                _ => {
                    let message = format!("the target's {table} is damaged, or from a newer walmask");
                    return Err(Diagnostic::error(
                        Code::SinkFailed,
                        message,
                        "upgrade walmask, or drop that table",
                    ));
                }
            }
        }
        Ok(Self { table, exists, objects, left_out, stored })
    }

    pub fn has(&self, kind: Kind, name: &str) -> bool {
        self.objects.contains_key(&Key { kind, name: name.to_owned() })
    }

    /// Writes what has changed, in the open transaction.
    pub async fn save(&mut self, session: &Session) -> Result<()> {
        let objects = self
            .objects
            .iter()
            .map(|(key, it)| (key.kind.name(), &key.name, serde_json::json!(it).to_string()));
        let left_out = self.left_out.iter().map(|(what, why)| (LEFT_OUT, what, why.clone()));
        let now: BTreeMap<_, _> =
            objects.chain(left_out).map(|it| ((it.0.to_owned(), it.1.clone()), it.2)).collect();
        let keys = now.keys().chain(self.stored.keys());
        let changed: BTreeSet<_> = keys.filter(|key| now.get(*key) != self.stored.get(*key)).collect();
        if changed.is_empty() {
            return Ok(());
        }
        let table = &self.table;
        if !std::mem::replace(&mut self.exists, true) {
            let create = format!(
                "CREATE TABLE {table} (kind text NOT NULL, name text NOT NULL, record text NOT NULL);
                 ALTER TABLE {table} REPLICA IDENTITY FULL"
            );
            session.execute(&create).await?;
        }
        let write = format!(
            "with changed as (select * from unnest($1::text[], $2::text[], $3::text[]) c(kind, name, record)),
                  deleted as (delete from {table} where ((kind, name) in (select kind, name from changed)) is true)
             insert into {table} select * from changed where record is not null"
        );
        let (kinds, names): (Vec<_>, Vec<_>) = changed.iter().map(|(kind, name)| (kind, name)).unzip();
        let records: Vec<_> = changed.iter().map(|key| now.get(*key)).collect();
        call(STORING, session.sql.client.execute(&write, &[&kinds, &names, &records])).await?;
        self.stored = now;
        Ok(())
    }
}
