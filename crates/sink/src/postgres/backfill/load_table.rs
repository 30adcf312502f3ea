//! The table in schema `walmask` that takes a snapshot's rows: its name, its columns and its indexes.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use walmask_core::checksum::sha256;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Relation, TableName, quote_identifier};
use walmask_postgres::{Sql, quote_literal};

use super::background::WorkLock;
use crate::postgres::design::{PartDesign, TableDesign};
use crate::postgres::follow::DISPLACED;
use crate::postgres::partitions::Tree;
use crate::postgres::plan::ReplicaPlan;
use crate::postgres::session::{FREE_PLANS, KEYED_PLANS, Session, query};
use crate::postgres::statements::TableWriter;
use crate::postgres::target::{TargetTable, dropped};
use crate::postgres::writer::ReplicaWriter;

const DIGEST_LENGTH: usize = 12;

pub fn digest(text: &str) -> String {
    sha256(text.as_bytes())[..DIGEST_LENGTH].to_owned()
}

/// Names a load table, and starts the names of all that goes with it. It needs no quotes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoadName(String);

impl LoadName {
    /// `key` names the sink's row in `walmask.sinks`.
    pub fn new(key: &str, source: &TableName) -> Self {
        Self(Self::prefix(key) + &digest(&source.to_string()))
    }

    fn prefix(key: &str) -> String {
        format!("load_{}_", digest(key))
    }

    /// The sink's loads of which the target has a table.
    pub async fn list(sql: &Sql, key: &str) -> Result<BTreeSet<Self>> {
        let select = "select substring(tablename::text from $1::text) from pg_tables
                      where schemaname = 'walmask' and tablename::text ~ $1";
        let pattern = format!("^{}[0-9a-f]{{{DIGEST_LENGTH}}}", Self::prefix(key));
        Ok(query(sql, select, &[&pattern]).await?.iter().map(|row| Self(row.get(0))).collect())
    }

    pub fn rows(&self) -> TableName {
        TableName::new("walmask", &self.0)
    }

    /// The table of the changes that wait to be applied to the rows.
    pub fn parked(&self) -> String {
        format!("walmask.{}_parked", self.0)
    }

    /// The table of the keys under which the rows may differ from the old ones.
    pub fn differing(&self) -> String {
        format!("walmask.{}_differing", self.0)
    }

    /// The table of the keys that were [removed](super::removed) from the old rows.
    pub fn removed(&self) -> String {
        format!("walmask.{}_removed", self.0)
    }

    /// What the table of the rows is called between a switch in place and its drop.
    pub fn spent(&self) -> TableName {
        TableName::new("walmask", format!("{}_spent", self.0))
    }

    /// The index that finds rows where none of the table's own does.
    pub fn key_index(&self) -> String {
        format!("{}_key", self.0)
    }

    /// A part's name until the switch. It changes with the part, so that an outdated one is noticed.
    pub fn part(&self, part: &PartDesign) -> String {
        format!("{}_{}", self.0, digest(&part.statement(&self.rows(), &part.name)))
    }

    pub fn work_lock(&self) -> WorkLock {
        WorkLock::new(&self.0)
    }

    /// Drops its tables, without waiting for work on them to finish.
    pub async fn discard(&self, session: &Session) -> Result<()> {
        self.work_lock().end_holder(session).await?;
        session.execute(&self.drop_statement()).await
    }

    pub fn drop_statement(&self) -> String {
        format!(
            "DROP TABLE IF EXISTS {}, {}, {}, {}, {}",
            self.rows().sql(),
            self.spent().sql(),
            self.parked(),
            self.differing(),
            self.removed()
        )
    }

    /// Like [`Self::drop_statement`], but leaves the rows under their [spent](Self::spent) name.
    pub fn retire_statement(&self) -> String {
        let (rows, spent) = (self.rows().sql(), self.spent().name);
        format!(
            "DROP TABLE IF EXISTS {}, {}, {}; ALTER TABLE {rows} RENAME TO {spent}",
            self.parked(),
            self.differing(),
            self.removed()
        )
    }
}

pub struct LoadTable {
    pub name: LoadName,
    pub target: TableName,
    pub relation: Arc<Relation>,
    /// `None` for someone else's table.
    pub design: Option<Arc<TableDesign>>,
    /// The fields that find a row. `None` if only the whole row does.
    pub key: Option<Vec<usize>>,
    /// The fields whose values a sequence in the target must pass.
    pub sequenced: Vec<usize>,
    /// The latest plan's partitions, and whether it has them all.
    partitions: Mutex<Option<(Tree, bool)>>,
}

/// Tells the columns that a load table was made for. It is the first word of the table's comment.
fn fingerprint(design: Option<&TableDesign>, existing: Option<&TargetTable>) -> Option<String> {
    let of_existing = |table: &TargetTable| {
        table.columns.iter().map(|it| format!("{} {},", quote_identifier(&it.name), it.sql_type)).collect()
    };
    design
        .map(|it| it.bare_columns() + &it.partitioning())
        .or_else(|| existing.map(of_existing))
        .map(|it| digest(&it))
}

/// Whether a table has a load table with the columns that it would get now.
pub async fn is_usable(sql: &Sql, replica: &ReplicaPlan, source: &TableName) -> Result<bool> {
    let existing = TargetTable::read(sql, &replica.settings.target_name(source)).await?;
    let wanted = fingerprint(replica.designs.get(source).map(|it| &**it), existing.as_ref());
    let name = LoadName::new(&replica.key, source).rows().sql();
    let same = "select where split_part(obj_description(to_regclass($1), 'pg_class'), ' ', 1) = $2 and not exists (
                    select from pg_attribute where attrelid = to_regclass($1) and strpos(atttypid::regtype::text, $3) > 0)";
    Ok(!query(sql, same, &[&name, &wanted, &DISPLACED]).await?.is_empty())
}

fn outdated(source: &TableName) -> Diagnostic {
    let message = format!("the columns of {source} have changed since its backfill was planned");
    Diagnostic::error(Code::CatalogChanged, message, "nothing to do: the backfill starts over")
}

impl LoadTable {
    /// Makes the table anew, unless its snapshot `is_resumed`.
    pub async fn open(
        writer: &mut ReplicaWriter,
        relation: &Arc<Relation>,
        is_resumed: bool,
    ) -> Result<Self> {
        let (source, replica) = (&relation.name, &writer.replica);
        let (name, target) = (LoadName::new(&replica.key, source), replica.settings.target_name(source));
        let design = replica.designs.get(source).cloned();
        let existing = match TargetTable::read(&writer.session.sql, &target).await? {
            Some(existing) if design.is_none() => Some(writer.fit(relation, existing).await?),
            existing => existing,
        };
        let fingerprint =
            fingerprint(design.as_deref(), existing.as_ref()).ok_or_else(|| dropped(&target))?;
        let has_sequence = |field: &usize| {
            let name = &relation.fields[*field].name;
            design.iter().flat_map(|it| &it.columns).any(|it| it.name == *name && it.has_sequence())
                || existing.as_ref().and_then(|it| it.column(name)).is_some_and(|it| it.sequence.is_some())
        };
        let sequenced = (0..relation.fields.len()).filter(has_sequence).collect();
        let key = find_key(relation, design.as_deref(), existing.as_ref());
        let partitions = Mutex::new(design.as_ref().and_then(|it| Some((it.tree.clone()?, false))));
        let table = Self { name, target, relation: relation.clone(), design, key, sequenced, partitions };
        if !is_resumed {
            let statements = table.create_statements(&fingerprint);
            writer.session.execute(&statements).await.map_err(|problem| table.blame(problem))?;
        } else if !is_usable(&writer.session.sql, &writer.replica, source).await? {
            return Err(outdated(source));
        }
        table.add_partitions(&writer.session).await.map(|()| table)
    }

    pub fn tree(&self) -> Option<Tree> {
        self.partitions.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|it| it.0.clone())
    }

    pub fn follow(&self, tree: &Tree) {
        let mut partitions = self.partitions.lock().unwrap_or_else(PoisonError::into_inner);
        partitions
            .iter_mut()
            .filter(|it| it.0.key == tree.key && it.0 != *tree)
            .for_each(|it| *it = (tree.clone(), false));
    }

    /// Comes before each write, on whichever connection has the table. A row that then has no partition is refused.
    pub async fn add_partitions(&self, session: &Session) -> Result<()> {
        let lacking = {
            let mut partitions = self.partitions.lock().unwrap_or_else(PoisonError::into_inner);
            partitions
                .as_mut()
                .and_then(|(tree, is_made)| (!std::mem::replace(is_made, true)).then(|| tree.clone()))
        };
        let Some(tree) = lacking else { return Ok(()) };
        let present = Tree::read(&session.sql, &self.name.rows()).await?.unwrap_or_default();
        session.run_deferred_checks().await?;
        for (name, statement) in tree.creation(&self.name.rows(), &present) {
            let is_leaf = !statement.contains(") PARTITION BY ");
            let options = if is_leaf { ", SET (autovacuum_enabled = false)" } else { "" };
            session
                .attempt(&format!("{statement}; ALTER TABLE {} REPLICA IDENTITY FULL{options}", name.sql()))
                .await?;
        }
        Ok(())
    }

    /// Autovacuum would hold a lock at the switch. A publication of all tables lets only those change that have an identity.
    fn create_statements(&self, fingerprint: &str) -> String {
        let (table, options) = (self.name.rows().sql(), "WITH (autovacuum_enabled = false)");
        let create = match &self.design {
            Some(design) if design.tree.is_some() => {
                format!("CREATE TABLE {table} ({}){}", design.bare_columns(), design.partitioning())
            }
            Some(design) => format!("CREATE TABLE {table} ({}) {options}", design.bare_columns()),
            None => {
                let columns = self.columns(0..self.relation.fields.len());
                format!(
                    "CREATE TABLE {table} {options} AS SELECT {columns} FROM {} WITH NO DATA",
                    self.target.sql()
                )
            }
        };
        format!(
            "{}; {create}; ALTER TABLE {table} REPLICA IDENTITY FULL; COMMENT ON TABLE {table} IS '{fingerprint}'",
            self.name.drop_statement()
        )
    }

    /// Gives how long ago it was first current. Its comment keeps that time, so that no cut has a wait start over.
    pub async fn note_current(&self, session: &Session) -> Result<Duration> {
        let select = "select obj_description($1::text::regclass, 'pg_class'), extract(epoch from clock_timestamp())::int8";
        let name = self.name.rows().sql();
        let Some(row) = query(&session.sql, select, &[&name]).await?.pop() else { return Ok(Duration::ZERO) };
        let (comment, now): (&str, i64) = (row.get::<_, Option<_>>(0).unwrap_or_default(), row.get(1));
        if let Some(first) = comment.split_once(' ').and_then(|(_, time)| time.parse::<i64>().ok()) {
            return Ok(Duration::from_secs(now.saturating_sub(first).try_into().unwrap_or(0)));
        }
        let comment = quote_literal(&format!("{comment} {now}"));
        session.execute(&format!("COMMENT ON TABLE {name} IS {comment}")).await.map(|()| Duration::ZERO)
    }

    /// The names of these fields, as a list for a statement.
    pub fn columns(&self, fields: impl IntoIterator<Item = usize>) -> String {
        let names = fields.into_iter().map(|field| quote_identifier(&self.relation.fields[field].name));
        names.collect::<Vec<_>>().join(", ")
    }

    /// How to write to it, with the indexes that it has now.
    pub async fn writer(&self, sql: &Sql) -> Result<TableWriter> {
        let table = TargetTable::read(sql, &self.name.rows()).await?;
        let takes_all = |table: &TargetTable| self.relation.fields.iter().all(|field| table.takes(field));
        let table = table.filter(takes_all).ok_or_else(|| outdated(&self.relation.name))?;
        let mut writer = TableWriter::new(self.relation.clone(), table, false);
        writer.key = writer.key.or_else(|| self.key.clone());
        Ok(writer)
    }

    pub fn parts(&self) -> impl Iterator<Item = &PartDesign> {
        self.design.iter().flat_map(|design| &design.parts)
    }

    /// The name and the statement of each of the design's keys, checks and indexes.
    pub fn all_parts(&self, except: &[String]) -> Vec<(String, String)> {
        self.parts().filter(|part| !except.contains(&part.name)).map(|part| self.named(part)).collect()
    }

    /// The names of the parts that its rows do not meet, each with a warning. See [`PartDesign::condition`].
    pub async fn find_broken_parts(&self, session: &Session) -> Result<Vec<String>> {
        let mut broken = Vec::new();
        for (part, fail) in self.parts().filter_map(|part| Some((part, part.trial(&self.name.rows())?))) {
            if session.attempt(&format!("{FREE_PLANS}; {fail}; {KEYED_PLANS}")).await?.is_none() {
                continue;
            }
            if !part.spares_old_rows {
                let message = format!(
                    "{} goes without {}, since a delivered row does not meet it",
                    self.target, part.name
                );
                let remedy = "if it is needed there, use a mask whose results meet it";
                Diagnostic::warning(Code::TargetLeftOut, message, remedy).log();
            }
            broken.push(part.name.clone());
        }
        Ok(broken)
    }

    /// The same for the index on the key. Only that is sure to be unique before the parked changes are applied.
    pub fn key_part(&self) -> Option<(String, String)> {
        let key = self.key.as_ref()?;
        let own = self.parts().find(|part| part.is_key_on(&field_names(&self.relation, key)));
        Some(own.map(|part| self.named(part)).unwrap_or_else(|| {
            let (name, columns) = (self.name.key_index(), self.columns(key.iter().copied()));
            (name.clone(), format!("CREATE INDEX {name} ON {} ({columns})", self.name.rows().sql()))
        }))
    }

    fn named(&self, part: &PartDesign) -> (String, String) {
        let name = self.name.part(part);
        (name.clone(), part.statement(&self.name.rows(), &name))
    }

    /// Drops the parts from an earlier design, and gives the names of the others that it has.
    pub async fn drop_outdated_parts(&self, session: &Session) -> Result<BTreeSet<String>> {
        let select = "
            select conname::text, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
            from pg_constraint where conrelid = $1::text::regclass and contype <> 'n'
            union all
            select relname::text, format('DROP INDEX %s', c.oid::regclass) from pg_index join pg_class c on c.oid = indexrelid
            where indrelid = $1::text::regclass
              and not exists (select from pg_constraint where (conrelid, conindid) = (indrelid, indexrelid))";
        let wanted: BTreeSet<_> =
            self.all_parts(&[]).into_iter().chain(self.key_part()).map(|it| it.0).collect();
        let mut present = BTreeSet::new();
        for row in query(&session.sql, select, &[&self.name.rows().sql()]).await? {
            match wanted.get(row.get::<_, &str>(0)) {
                Some(name) => present.extend([name.clone()]),
                None => session.execute(row.get(1)).await?,
            }
        }
        Ok(present)
    }

    /// Has a problem name the real table and its parts, which are what people know.
    pub fn blame(&self, problem: Diagnostic) -> Diagnostic {
        let rows = self.name.rows();
        let parts = self.parts().map(|part| (self.name.part(part), part.name.trim_matches('"').to_owned()));
        let tables =
            [(rows.to_string(), self.target.to_string()), (rows.name.clone(), self.target.name.clone())];
        let message =
            parts.chain(tables).fold(problem.message.clone(), |text, (own, real)| text.replace(&own, &real));
        let is_about_load = problem.sql.as_ref().is_some_and(|sql| sql.contains(&rows.name));
        let problem = if is_about_load { problem.without_sql() } else { problem };
        let problem = match problem.code {
            // Another backfill would end the same way.
            Code::TargetStale => problem
                .with_code(Code::TargetRejected)
                .with_remedy("drop what is attached to the table in the target, so that it can be made anew"),
            Code::TargetRejected => problem.in_table(&self.relation.name),
            _ => problem,
        };
        match problem.sqlstate.as_deref() {
            Some("42501") if is_about_load => problem
                .with_remedy("grant the sink's role CREATE on schema walmask and on the table's own schema"),
            Some("23505") if is_about_load => {
                let source = &self.relation.name;
                problem.with_remedy(format!(
                    "if the source has no such duplicate, check the masks and run `walmask resync {source}`"
                ))
            }
            _ => problem,
        }
        .with_message(message)
        .in_snapshot()
    }
}

pub fn field_names<'a>(relation: &'a Relation, fields: &[usize]) -> Vec<&'a str> {
    fields.iter().map(|&field| &*relation.fields[field].name).collect()
}

pub fn are_same_columns(one: &[String], other: &[&str]) -> bool {
    one.len() == other.len() && one.iter().all(|column| other.contains(&&**column))
}

/// Under a full identity, masks may have made the source's key useless, unless the target has it as a key too.
fn find_key(
    relation: &Relation,
    design: Option<&TableDesign>,
    existing: Option<&TargetTable>,
) -> Option<Vec<usize>> {
    let key = relation.key();
    let names = field_names(relation, &key);
    let is_designed = || {
        design.is_some_and(|design| design.parts.iter().any(|part| part.is_key_on(&names)))
            && !key.iter().any(|&field| relation.fields[field].source.makes_null)
    };
    let is_enforced = || {
        let mut uniques = existing.filter(|_| design.is_none()).into_iter().flat_map(|table| &table.uniques);
        uniques.any(|unique| unique.finds_rows && are_same_columns(&unique.columns, &names))
    };
    let is_usable = !relation.fields.iter().all(|field| field.identity) || is_designed() || is_enforced();
    (is_usable && !key.is_empty()).then_some(key)
}
