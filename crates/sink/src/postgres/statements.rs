//! The statements that write one shape of rows to one table. Values travel as parameters, an array of text a column.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;
use walmask_core::event::{Batch, Column, Image, Oid, Relation, quote_identifier};

use super::session::{FREE_PLANS, KEYED_PLANS};
use super::target::{TargetColumn, TargetTable};
use crate::format::copy_binary::{self, BinaryType};
use crate::format::copy_text;

/// Fields are indexes into the relation's.
pub struct TableWriter {
    pub relation: Arc<Relation>,
    pub target: TargetTable,
    /// The fields that are written; the target computes its generated columns itself.
    pub fields: Vec<usize>,
    /// The fields that find a row. `None` if only the whole old row does, and may match several.
    pub key: Option<Vec<usize>>,
    /// Whether an insert replaces the row that has its key.
    pub upserts: bool,
    /// Whether an update puts a missing row back although no unique index serves an upsert.
    pub restores: bool,
    /// Whether a row to change may be missing.
    pub is_lenient: bool,
    /// Whether its rows wait to be replaced by a backfill, so that no missing row is an error.
    pub has_old_rows: bool,
    /// Whether a constraint or a trigger could notice the order of changes to different rows.
    pub is_ordered: bool,
    /// For each field, its column in the target.
    pub(super) columns: Vec<usize>,
}

impl TableWriter {
    /// The target must have a column for each field.
    pub fn new(relation: Arc<Relation>, target: TargetTable, upsert: bool) -> Self {
        let columns: Vec<_> = relation
            .fields
            .iter()
            .filter_map(|field| target.columns.iter().position(|it| it.name == field.name))
            .collect();
        let fields = (0..columns.len()).filter(|&field| !target.columns[columns[field]].generated).collect();
        let identity: Vec<_> = (0..columns.len()).filter(|&field| relation.fields[field].identity).collect();
        let in_identity =
            |name: &String| identity.iter().copied().find(|&field| relation.fields[field].name == *name);
        let indexed: Option<Vec<_>> = target
            .uniques
            .iter()
            .filter(|unique| unique.finds_rows)
            .find_map(|unique| unique.columns.iter().map(in_identity).collect());
        let is_whole = identity.len() == columns.len();
        Self {
            upserts: upsert && indexed.is_some(),
            restores: upsert && indexed.is_none(),
            is_lenient: upsert || target.is_cascaded_to,
            has_old_rows: false,
            is_ordered: target.has_triggers || target.uniques.len() > usize::from(indexed.is_some()),
            key: indexed.or((!is_whole && !identity.is_empty()).then_some(identity)),
            relation,
            target,
            fields,
            columns,
        }
    }

    pub fn column(&self, field: usize) -> &TargetColumn {
        &self.target.columns[self.columns[field]]
    }

    fn name(&self, field: usize) -> String {
        quote_identifier(&self.column(field).name)
    }

    fn list(&self, fields: &[usize], item: impl Fn(usize) -> String) -> String {
        fields.iter().map(|&field| item(field)).collect::<Vec<_>>().join(", ")
    }

    fn value(&self, field: usize) -> String {
        format!("u.n{field}::{}", self.column(field).cast_type)
    }

    /// The parameters as rows of `u`: first the old values that find a row, then the new ones.
    fn rows(matched: &[usize], set: &[usize]) -> String {
        let names = matched
            .iter()
            .map(|field| format!("o{field}"))
            .chain(set.iter().map(|field| format!("n{field}")));
        let (arrays, names): (Vec<_>, Vec<_>) = (1..)
            .zip(names)
            .map(|(number, name)| (format!("pg_catalog.unnest(${number}::text[])"), name))
            .collect();
        // In the FROM clause, each `unnest` would store its rows first.
        format!("(SELECT {}) u({})", arrays.join(", "), names.join(", "))
    }

    /// Joins `t` to the row of `u` that means it.
    fn matching(&self, matched: &[usize]) -> String {
        if self.key.is_some() {
            let equal = matched.iter().map(|&field| {
                format!("t.{} = u.o{field}::{}", self.name(field), self.column(field).cast_type)
            });
            return equal.collect::<Vec<_>>().join(" AND ");
        }
        // Compared as text, since json and point have no equality. One of several equal rows is taken.
        let same = matched.iter().map(|&field| {
            format!(
                " AND w.{}::text IS NOT DISTINCT FROM u.o{field}::{}::text",
                self.name(field),
                self.column(field).sql_type
            )
        });
        let first = |what| {
            format!(
                "(SELECT w.{what} FROM {} w WHERE true{} LIMIT 1)",
                self.target.only(),
                same.clone().collect::<String>()
            )
        };
        let partition = if self.target.partitioned {
            format!(" AND t.tableoid = {}", first("tableoid"))
        } else {
            String::new()
        };
        format!("t.ctid = {}{partition}", first("ctid"))
    }

    fn insert_from(&self, rows: &str) -> String {
        let (fields, name) = (&self.fields, |field| self.name(field));
        let (columns, values) = (self.list(fields, name), self.list(fields, |field| self.value(field)));
        let (nulled, nulls): (String, String) =
            self.target.nulled_columns().map(|it| (format!(", {it}"), ", NULL")).unzip();
        format!(
            "INSERT INTO {} ({columns}{nulled}) OVERRIDING SYSTEM VALUE SELECT {values}{nulls} FROM {rows}",
            self.target.name.sql()
        )
    }

    pub fn restore_statement(&self, matched: &[usize]) -> String {
        let (insert, table) = (self.insert_from(&Self::rows(matched, &self.fields)), self.target.only());
        format!("{insert} WHERE NOT EXISTS (SELECT FROM {table} t WHERE {})", self.matching(matched))
    }

    /// The old and the new key may be equal though spelt differently, as with `citext`.
    pub fn evict_statement(&self, key: &[usize]) -> String {
        let has_new = key.iter().map(|&field| format!("t.{} = {} AND ", self.name(field), self.value(field)));
        let (table, rows, has_new) = (self.target.only(), Self::rows(key, key), has_new.collect::<String>());
        format!("DELETE FROM {table} t USING {rows} WHERE {has_new}NOT ({})", self.matching(key))
    }

    pub fn displace_statement(&self, key: &[usize]) -> String {
        self.displace_selecting(key, &Self::rows(&[], key))
    }

    /// Deletes the rows that have the key of one of `rows`, which are as for [`Self::insert_selecting`].
    pub fn displace_selecting(&self, key: &[usize], rows: &str) -> String {
        let (own, new) =
            (self.list(key, |it| format!("t.{}", self.name(it))), self.list(key, |it| self.value(it)));
        format!("DELETE FROM {} t USING {rows} WHERE ({own}) = ({new})", self.target.only())
    }

    pub fn insert_statement(&self) -> String {
        self.insert_selecting(&Self::rows(&[], &self.fields))
    }

    /// `rows` is named `u`, and has each field as text in a column `n<field>`.
    pub fn insert_selecting(&self, rows: &str) -> String {
        let (fields, name, insert) = (&self.fields, |field| self.name(field), self.insert_from(rows));
        let Some(key) = self.key.as_ref().filter(|_| self.upserts) else { return insert };
        let others: Vec<_> = fields
            .iter()
            .copied()
            .filter(|it| !key.contains(it) && !self.column(*it).always_identity)
            .collect();
        let action = match self.list(&others, |field| format!("{0} = excluded.{0}", self.name(field))) {
            nothing if nothing.is_empty() => "NOTHING".to_owned(),
            assignments => format!("UPDATE SET {assignments}"),
        };
        format!("{insert} ON CONFLICT ({}) DO {action}", self.list(key, name))
    }

    pub fn update_statement(&self, matched: &[usize], set: &[usize]) -> String {
        let (table, rows, matching) = (self.target.only(), Self::rows(matched, set), self.matching(matched));
        let (identities, others): (Vec<_>, Vec<_>) =
            set.iter().partition(|&&field| self.column(field).always_identity);
        let assignments = self.list(&others, |field| format!("{} = {}", self.name(field), self.value(field)));
        let update = format!("UPDATE {table} t SET {assignments} FROM {rows} WHERE {matching}");
        if identities.is_empty() {
            return update;
        }
        // Only an insert may give an identity column a new value, so those rows alone are deleted and put back.
        let (old, new) = (
            self.list(&identities, |field| format!("t.{}", self.name(field))),
            self.list(&identities, |field| self.value(field)),
        );
        let kept = match &others[..] {
            [] => format!("SELECT FROM {table} t, {rows} WHERE {matching} AND ({old}) = ({new})"),
            _ => format!("{update} AND ({old}) = ({new}) RETURNING 1"),
        };
        let stored = self.target.columns.iter().filter(|column| !column.generated).map(|column| {
            let name = quote_identifier(&column.name);
            let new = set.iter().find(|&&field| self.column(field).name == column.name);
            (new.map_or(format!("t.{name}"), |&field| self.value(field)), name)
        });
        let (values, names): (Vec<_>, Vec<_>) = stored.collect();
        format!(
            "WITH kept AS ({kept}), \
             moved AS (DELETE FROM {table} t USING {rows} WHERE {matching} AND ({old}) <> ({new}) RETURNING {}), \
             put AS (INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE TABLE moved RETURNING 1) \
             SELECT FROM kept UNION ALL SELECT FROM put",
            values
                .iter()
                .enumerate()
                .map(|(index, value)| format!("{value} AS c{index}"))
                .collect::<Vec<_>>()
                .join(", "),
            self.target.name.sql(),
            names.join(", "),
        )
    }

    pub fn delete_statement(&self, matched: &[usize]) -> String {
        format!(
            "DELETE FROM {} t USING {} WHERE {}",
            self.target.only(),
            Self::rows(matched, &[]),
            self.matching(matched)
        )
    }

    pub fn copy_statement(&self) -> String {
        format!(
            "COPY {} ({}{}) FROM STDIN",
            self.target.name.sql(),
            self.list(&self.fields, |field| self.name(field)),
            self.target.nulled_columns().map(|it| format!(", {it}")).collect::<String>()
        )
    }

    pub fn copy_data(&self, batch: &Batch, images: impl Iterator<Item = Image>) -> Bytes {
        let mut data = buffer(batch, &images, 1);
        let end = "\t\\N".repeat(self.target.nulled_columns().count()) + "\n";
        images.for_each(|image| {
            copy_text::write_row(self.fields.iter().map(|&field| &batch.columns[field]), image, &mut data);
            data.pop();
            data.extend_from_slice(end.as_bytes());
        });
        data.into()
    }

    /// Gives `None` if a column or a value needs the text format. So does a table with a trigger or a foreign key, which
    /// could notice that its rows come in one `COPY` of each format.
    pub fn binary_copy_data(&self, batch: &Batch, images: impl Iterator<Item = Image>) -> Option<Bytes> {
        // Postgres needs binary input even for the columns that it is not given.
        let types = self.target.columns.iter().map(|column| BinaryType::named(&column.cast_type));
        let types: Vec<_> = types.collect::<Option<_>>().filter(|_| !self.target.has_triggers)?;
        let columns: Vec<_> =
            self.fields.iter().map(|&field| (types[self.columns[field]], &batch.columns[field])).collect();
        let (nulls, mut data) = (self.target.nulled_columns().count(), buffer(batch, &images, 8));
        for image in images {
            data.extend_from_slice(&((columns.len() + nulls) as u16).to_be_bytes());
            columns
                .iter()
                .try_for_each(|(its, column)| its.write(column.get(image as usize).text(), &mut data))?;
            (0..nulls).for_each(|_| copy_binary::write_null(&mut data));
        }
        Some(data.into())
    }

    /// Widens each sequence's range of used values by those in a batch.
    pub fn note_sequences(&self, batch: &Batch, sequence_ranges: &mut HashMap<Oid, (i64, i64)>) {
        for (field, sequence) in
            self.fields.iter().filter_map(|&field| Some((field, self.column(field).sequence?)))
        {
            widen(sequence_ranges, sequence, integers(&batch.columns[field]));
        }
    }
}

/// With room for these rows, if they are of average length and each value takes `extra` bytes more.
fn buffer(batch: &Batch, images: &impl Iterator, extra: usize) -> Vec<u8> {
    let width = |column: &Column| column.view().data.len().div_ceil(column.len().max(1)) + extra;
    Vec::with_capacity(batch.columns.iter().map(width).sum::<usize>() * images.size_hint().1.unwrap_or(0))
}

pub fn integers(column: &Column) -> impl Iterator<Item = i64> {
    column.view().iter().filter_map(|value| value?.parse().ok())
}

/// Widens one of the ranges, each a least and a greatest value, to hold these values.
pub fn widen<K: Eq + Hash>(
    ranges: &mut HashMap<K, (i64, i64)>,
    key: K,
    values: impl IntoIterator<Item = i64>,
) {
    let all = values.into_iter().map(|value| (value, value)).chain(ranges.get(&key).copied());
    ranges
        .extend(all.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1))).map(|range| (key, range)));
}

/// Empties tables in one statement, so that no foreign key among them sees half of it.
pub fn delete_all<'a>(tables: impl Iterator<Item = &'a TargetTable>) -> String {
    let deletes: Vec<_> =
        tables.enumerate().map(|(index, it)| format!("d{index} AS (DELETE FROM {})", it.only())).collect();
    format!("{FREE_PLANS}; WITH {} SELECT; {KEYED_PLANS}", deletes.join(", "))
}
