//! A copy's rows beside those that stay in the target.

use std::sync::Arc;

use super::Writer;
use super::session::{FREE_PLANS, call, diagnose, query};
use super::statements::TableWriter;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::event::{Relation, TableName, display_identifier};
use crate::sink::{Portion, Treatment};

const AFRESH: &str = "copy afresh with mode = \"replace\" and --full";

/// For each foreign key from one of `$1` to one of `$2`: its name, its table, and a query for a row that breaks it.
const ORPHAN_QUERIES: &str = "
    select conname::text, conrelid::regclass::text,
           format('select from %s c where %s and not exists (select from %s p where %s) limit 1',
                  conrelid::regclass, string_agg(format('c.%I is not null', own.attname), ' and '),
                  confrelid::regclass, string_agg(format('p.%I = c.%I', other.attname, own.attname), ' and '))
    from pg_constraint cross join unnest(conkey, confkey) ends(own, other)
    join pg_attribute own on (own.attrelid, own.attnum) = (conrelid, ends.own)
    join pg_attribute other on (other.attrelid, other.attnum) = (confrelid, ends.other)
    where contype = 'f' and convalidated and conrelid = any ($1) and confrelid = any ($2)
    group by conname, conrelid, confrelid";

impl Writer {
    /// The fields of a deferrable key, by which an increment must delete, since no upsert can use it.
    pub fn displacing_key(&self, table: &TableWriter) -> Option<Vec<usize>> {
        let relation = &table.relation;
        let keys = table.target.uniques.iter().filter(|unique| unique.is_deferrable_key);
        keys.filter(|_| !table.upserts && self.upserted.contains(&relation.name))
            .find_map(|key| key.columns.iter().map(|name| relation.position(name)).collect())
    }

    /// Deletes the earlier versions of rows that no upsert will replace.
    pub async fn displace(&mut self, Portion { batch, changes }: Portion<'_>) -> Result<()> {
        let table = self.table(&batch.relation).await?;
        let Some(key) = self.displacing_key(&table) else { return Ok(()) };
        self.end_copy().await?;
        let images = || changes.iter().filter_map(|change| change.new);
        let values = key.iter().map(|&field| {
            images().map(|it| batch.columns[field].get(it as usize).text()).collect::<Vec<_>>()
        });
        let doing = format!("write to {}", table.target.name);
        let delete = self.session.prepare(&doing, &table.displace_statement(&key)).await?;
        call(&doing, self.session.sql.client.execute_raw(&delete, values)).await.map(drop)
    }

    /// An increment meets rows that the source has since deleted or changed, and no setting mends that.
    pub fn advise(&self, table: &TableName, problem: Diagnostic) -> Diagnostic {
        if problem.code != Code::TargetRejected || !self.upserted.contains(table) {
            return problem;
        }
        let remedy = format!("if an outdated row is in the way, {AFRESH}; otherwise see the target's log");
        problem.with_remedy(remedy)
    }

    /// Rows that stay may refer to replaced ones that are gone, which no trigger notices in a replica's role.
    pub async fn refuse_orphans(&mut self, tables: &[(Arc<Relation>, Treatment)]) -> Result<()> {
        let (mut staying, mut replaced) = (Vec::new(), Vec::new());
        for (relation, treatment) in tables {
            let group = if treatment.adds() { &mut staying } else { &mut replaced };
            group.push(self.table(relation).await?.target.oid);
        }
        for key in query(&self.session.sql, ORPHAN_QUERIES, &[&staying, &replaced]).await? {
            self.session.define(FREE_PLANS).await?;
            let orphans = self.session.sql.client.query(key.get::<_, &str>(2), &[]).await;
            if !orphans.map_err(|error| diagnose("check the foreign keys", &error))?.is_empty() {
                let message = format!(
                    "rows that stay in {} refer to rows that the source has deleted, against foreign key {}",
                    key.get::<_, &str>(1),
                    display_identifier(key.get(0))
                );
                return Err(Diagnostic::error(Code::TargetRejected, message, AFRESH));
            }
        }
        Ok(())
    }
}
