//! Makes an old table equal to its load table by changing the rows that differ.

use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Oid, TableName, quote_identifier};

use super::load_table::{LoadTable, are_same_columns, digest, field_names};
use crate::postgres::foreign_objects::cascade_refusal;
use crate::postgres::session::{FREE_PLANS, KEYED_PLANS, Session, call, diagnose, query};
use crate::postgres::statements::TableWriter;
use crate::postgres::target::TargetTable;

/// The foreign keys that would act on, or refuse, the delete of a row that is put back in the same statement. For
/// each its table, that table's root, whether it changes that table, how it joins `c` to `t`, and whether the role
/// may read that table.
const ACTING_KEYS: &str = "
    select conrelid::regclass::text, coalesce(pg_partition_root(conrelid)::oid, conrelid), confdeltype <> 'r',
           (select string_agg(format('c.%I = t.%I', own.attname, other.attname), ' AND ')
            from unnest(conkey, confkey) ends(own, other)
            join pg_attribute own on (own.attrelid, own.attnum) = (conrelid, ends.own)
            join pg_attribute other on (other.attrelid, other.attnum) = (confrelid, ends.other)),
           has_table_privilege(conrelid, 'select')
    from pg_constraint where confrelid = $1 and contype = 'f' and confdeltype <> 'a' and conparentid = 0";

struct Column {
    field: usize,
    /// Quoted.
    name: String,
    /// Its value in `l`, in the old table's type.
    value: String,
    cast_type: String,
    is_key: bool,
    always_identity: bool,
}

/// Its statements call the old table `t` and the load table `l`.
pub struct Comparison {
    oid: Oid,
    target: TableName,
    old: String,
    load: String,
    differing: String,
    columns: Vec<Column>,
    /// The quoted columns that get no value. One may hold what a rule has since come to omit, so a resync clears them.
    others: Vec<String>,
    /// Those of them that get NULL and not their defaults.
    nulled: Vec<String>,
    /// Whether the key that the old table enforces is the one by which changes find their rows.
    has_load_key: bool,
}

pub struct Listing {
    pub statements: String,
    pub comment: String,
}

fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

impl Comparison {
    pub fn new(table: &LoadTable, loaded: &TableWriter, old: &TargetTable) -> Self {
        let fields = &table.relation.fields;
        let is_delivered = |name: &String| fields.iter().any(|field| field.name == *name);
        let is_written =
            |name: &String| is_delivered(name) && old.column(name).is_some_and(|it| !it.generated);
        let mut keys = old.uniques.iter().filter(|it| it.finds_rows && it.columns.iter().all(is_written));
        let load_key = field_names(&table.relation, table.key.as_deref().unwrap_or_default());
        let shared_key = keys.clone().find(|key| are_same_columns(&key.columns, &load_key));
        let key = shared_key.or_else(|| keys.next());
        let columns = fields.iter().enumerate().filter_map(|(field, it)| {
            let (column, name) =
                (old.column(&it.name).filter(|it| !it.generated)?, quote_identifier(&it.name));
            let is_alike = column.cast_type == loaded.column(field).cast_type;
            Some(Column {
                field,
                value: if is_alike {
                    format!("l.{name}")
                } else {
                    format!("l.{name}::text::{}", column.cast_type)
                },
                name,
                cast_type: column.cast_type.clone(),
                is_key: key.is_some_and(|key| key.columns.contains(&it.name)),
                always_identity: column.always_identity,
            })
        });
        let others = old
            .columns
            .iter()
            .filter(|it| !it.generated && (it.sequence.is_none() || it.is_empty) && !is_delivered(&it.name));
        Self {
            oid: old.oid,
            target: old.name.clone(),
            old: old.only(),
            load: table.name.rows().sql(),
            differing: table.name.differing(),
            columns: columns.collect(),
            others: others.map(|column| quote_identifier(&column.name)).collect(),
            nulled: old.nulled_columns().collect(),
            has_load_key: shared_key.is_some(),
        }
    }

    pub fn can_list_keys(&self) -> bool {
        self.has_load_key
    }

    fn key(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_key)
    }

    fn doing(&self) -> String {
        format!("load {}", self.target)
    }

    fn equal<'a>(columns: impl Iterator<Item = &'a Column>) -> String {
        list(columns.map(|column| format!("t.{} = {}", column.name, column.value)), " AND ")
    }

    /// Compares the stored bytes, since some types have no equality, and some call unlike values equal.
    fn is_same_row(&self) -> String {
        let old = list(self.columns.iter().map(|column| format!("t.{}", column.name)), ", ");
        let new = list(self.columns.iter().map(|column| column.value.clone()), ", ");
        let others = list(self.others.iter().map(|name| format!(" AND num_nonnulls(t.{name}) = 0")), "");
        format!("(record_image_eq(ROW({old}), ROW({new})){others})")
    }

    /// The statements that list the keys whose rows differ, or the first `limit` of them, and the comment that they
    /// give the list, which tells what was compared. The list is logged, since a crash must not empty it.
    pub fn listing(&self, limit: Option<u64>) -> Listing {
        let Self { oid, old, load, differing, .. } = self;
        let keys = list(self.key().map(|it| format!("coalesce(t.{0}, {1}) AS {0}", it.name, it.value)), ", ");
        let create = format!(
            "CREATE TABLE {differing} WITH (autovacuum_enabled = false) AS
             SELECT {keys} FROM {old} t FULL JOIN {load} l ON {} WHERE t.ctid IS NULL OR l.ctid IS NULL OR NOT {} LIMIT {}",
            Self::equal(self.key()),
            self.is_same_row(),
            limit.map_or("ALL".to_owned(), |limit| limit.to_string())
        );
        let comment = digest(&format!("{oid} {create}"));
        let statements = format!(
            "ANALYZE {load}; {FREE_PLANS}; {create}; COMMENT ON TABLE {differing} IS '{comment}';
             ALTER TABLE {differing} REPLICA IDENTITY FULL; {KEYED_PLANS}"
        );
        Listing { statements, comment }
    }

    /// The statement that takes the keys off the list whose rows have become alike. A later change lists them again.
    pub fn pruning(&self) -> String {
        let Self { old, load, differing, .. } = self;
        let is_listed = list(self.key().map(|it| format!("t.{0} = d.{0}", it.name)), " AND ");
        format!(
            "ANALYZE {differing}; {FREE_PLANS};
             DELETE FROM {differing} d WHERE EXISTS (SELECT FROM {old} t JOIN {load} l ON {} WHERE {is_listed} AND {});
             {KEYED_PLANS}",
            Self::equal(self.key()),
            self.is_same_row()
        )
    }

    /// The statement that adds the keys in a table of text columns to the list.
    pub fn adding(&self, table: &str) -> String {
        let values = list(self.key().map(|it| format!("{}::{}", it.name, it.cast_type)), ", ");
        format!("INSERT INTO {} SELECT {values} FROM {table}", self.differing)
    }

    /// Adds the keys that these changes touch to the list.
    pub async fn add_keys(&self, session: &mut Session, batch: &Batch) -> Result<()> {
        let value = |column: &Column, image: u32| batch.columns[column.field].get(image as usize).text();
        let images = batch.changes.iter().flat_map(|change| [change.old, change.new]).flatten();
        let images: Vec<_> =
            images.filter(|&image| self.key().all(|it| value(it, image).is_some())).collect();
        let arrays = self.key().map(|it| images.iter().map(|&image| value(it, image)).collect::<Vec<_>>());
        let values =
            self.key().zip(1..).map(|(it, number)| format!("unnest(${number}::text[])::{}", it.cast_type));
        let insert = format!("INSERT INTO {} SELECT {}", self.differing, list(values, ", "));
        let insert = session.prepare(&self.doing(), &insert).await?;
        call(&self.doing(), session.sql.client.execute_raw(&insert, arrays.collect::<Vec<_>>()))
            .await
            .map(drop)
    }
}

/// One table's part of a switch in place.
pub struct Replacement {
    comparison: Comparison,
    /// Whether only the listed keys can differ.
    lists_keys: bool,
    /// Whether a row that differs is updated, since a foreign key would act on its delete. Otherwise it is deleted and
    /// inserted, which no order of unique values can trip over.
    updates: bool,
    /// A further condition on the rows that go, from its `AND` on.
    spared: String,
}

impl Replacement {
    /// `own_rows` is the condition on the rows of `t` that stay although the load lacks them.
    pub fn new(comparison: Comparison, lists_keys: bool, own_rows: Option<String>) -> Self {
        let spared = own_rows.map_or(String::new(), |own| format!(" AND ({own}) IS NOT TRUE"));
        Self { lists_keys, comparison, updates: false, spared }
    }

    /// The condition under which the row of `t` stays as the one of `l`.
    fn stays(&self) -> String {
        let it = &self.comparison;
        if self.updates {
            // No update can set such an identity.
            Comparison::equal(it.columns.iter().filter(|column| column.is_key || column.always_identity))
        } else if it.has_load_key {
            format!("{} AND {}", Comparison::equal(it.key()), it.is_same_row())
        } else {
            "false".to_owned()
        }
    }

    fn is_listed(&self, value: impl Fn(&Column) -> String) -> String {
        let it = &self.comparison;
        if self.lists_keys {
            format!("({}) IN (TABLE {})", list(it.key().map(value), ", "), it.differing)
        } else {
            "true".to_owned()
        }
    }

    fn goes(&self) -> String {
        let listed = self.is_listed(|column| format!("t.{}", column.name));
        format!(
            "{listed} AND NOT EXISTS (SELECT FROM {} l WHERE {}){}",
            self.comparison.load,
            self.stays(),
            self.spared
        )
    }

    /// Each of its steps waits for the one before, so that a unique value is free before another row takes it.
    fn steps(&self, number: usize) -> String {
        let Comparison { target, old, load, columns, others, nulled, .. } = &self.comparison;
        let (stays, listed) = (self.stays(), self.is_listed(|column| column.value.clone()));
        let settable = columns.iter().filter(|column| !column.always_identity);
        let assignments = settable.map(|column| format!("{} = {}", column.name, column.value));
        let assignments =
            list(
                assignments.chain(others.iter().map(|name| {
                    format!("{name} = {}", if nulled.contains(name) { "NULL" } else { "DEFAULT" })
                })),
                ", ",
            );
        let update = if self.updates && !assignments.is_empty() {
            format!(
                "UPDATE {old} t SET {assignments} FROM {load} l
                 WHERE (SELECT count(*) FROM d{number}) >= 0 AND {listed} AND {stays} AND NOT {} RETURNING 1",
                self.comparison.is_same_row()
            )
        } else {
            format!("TABLE d{number}")
        };
        format!(
            "d{number} AS (DELETE FROM {old} t WHERE {} RETURNING 1), u{number} AS ({update}),
             i{number} AS (INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {load} l
                 WHERE (SELECT count(*) FROM u{number}) >= 0 AND {listed} AND NOT EXISTS (SELECT FROM {old} t WHERE {stays}))",
            self.goes(),
            target.sql(),
            list(columns.iter().map(|column| column.name.clone()).chain(nulled.clone()), ", "),
            list(columns.iter().map(|column| column.value.clone()).chain(nulled.iter().map(|_| "NULL".to_owned())), ", "),
        )
    }

    /// For a session in which foreign keys fire. It refuses to delete a row if that would change rows that are to stay.
    async fn mind_foreign_keys(&mut self, session: &Session, replaced: &[Oid]) -> Result<()> {
        let keys = query(&session.sql, ACTING_KEYS, &[&self.comparison.oid]).await?;
        self.updates = !keys.is_empty() && self.comparison.key().next().is_some();
        let Comparison { target, old, .. } = &self.comparison;
        let finds = async |select: String| {
            let found = session.sql.client.query(&select, &[]).await;
            found.map(|rows| !rows.is_empty()).map_err(|error| diagnose(&self.comparison.doing(), &error))
        };
        // The new rows of a table that is replaced too refer only to rows that stay, or are deleted and put back.
        for key in keys.iter().filter(|key| key.get(2) && !(self.updates && replaced.contains(&key.get(1)))) {
            let (other, join, goes): (&str, &str, _) = (key.get(0), key.get(3), self.goes());
            let is_readable: bool = key.get(4);
            if finds(format!("SELECT FROM {old} t WHERE {goes} LIMIT 1")).await?
                && (!is_readable
                    || finds(format!("SELECT FROM {old} t JOIN {other} c ON {join} WHERE {goes} LIMIT 1"))
                        .await?)
            {
                return Err(cascade_refusal(format!(
                    "deleting the old rows of {target} could cascade into {other}"
                )));
            }
        }
        Ok(())
    }
}

/// Changes all the tables in one statement, so that no foreign key among them sees half of it.
pub async fn replace_rows(session: &Session, mut tables: Vec<Replacement>, replica_role: bool) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let replaced: Vec<_> = tables.iter().map(|table| table.comparison.oid).collect();
    for table in &mut tables {
        if table.lists_keys {
            session.execute(&format!("ANALYZE {}", table.comparison.differing)).await?;
        }
        if !replica_role {
            session.execute(FREE_PLANS).await?;
            table.mind_foreign_keys(session, &replaced).await?;
        }
    }
    let doing =
        format!("load {}", list(tables.iter().map(|table| table.comparison.target.to_string()), ", "));
    let steps = list(tables.iter().enumerate().map(|(number, table)| table.steps(number)), ", ");
    let unlisted = tables.iter().filter(|table| !table.lists_keys);
    let analyze =
        list(unlisted.map(|table| format!("; ANALYZE (SKIP_LOCKED) {}", table.comparison.target.sql())), "");
    session.run_in_bulk(&doing, &format!("WITH {steps} SELECT{analyze}")).await?;
    session.run_deferred_checks().await
}
