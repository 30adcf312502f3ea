//! Preflight for the tables that someone else created in the target.

use super::inspect::{Delivered, Inspector};
use super::session::query;
use super::target::{TargetTable, fits};
use crate::diagnostic::{Code, Result};
use crate::event::{TableName, display_identifier};

impl Inspector<'_> {
    /// Holds someone else's table against the rows that it will get.
    pub(super) async fn compare(&mut self, delivered: &Delivered<'_>, existing: &TargetTable) -> Result<()> {
        let (record, name, target) = (delivered.record, &delivered.table.name, &existing.name);
        if !existing.writable {
            let message = format!("the role of sink {} may not read and change {target}", self.sink);
            self.refuse(
                Code::MissingPrivilege,
                name,
                message,
                "grant it SELECT, INSERT, UPDATE and DELETE on that table",
            );
            return Ok(());
        }
        self.check_sequence_rights(delivered, existing).await?;
        let is_known = !delivered.is_first_run && self.book.tables.contains_key(&name.to_string());
        let is_allowed = delivered.resynced_for.contains(&self.sink);
        self.claimed.extend((is_allowed && !is_known).then(|| name.clone()));
        let is_copied = self.config.source.snapshot || record.late || record.resyncs.contains_key(self.sink);
        if is_copied && !is_known && !is_allowed {
            self.refuse_rows(delivered, existing).await?;
        }
        self.compare_columns(delivered, existing, is_known);
        self.compare_watermark(delivered, existing).await?;
        self.compare_foreign_keys(delivered, existing).await
    }

    pub(super) async fn refuse_rows(
        &mut self,
        delivered: &Delivered<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        if !query(&self.target, &format!("select from {} limit 1", existing.only()), &[]).await?.is_empty() {
            let name = &delivered.table.name;
            let message = format!("{} in sink {} already has rows", existing.name, self.sink);
            let remedy = format!("empty it, or run `walmask resync {name}` to have them replaced");
            self.refuse(Code::TargetNotEmpty, name, message, &remedy);
        }
        Ok(())
    }

    /// Otherwise the lack would show only at the commit, after the whole copy.
    async fn check_sequence_rights(
        &mut self,
        delivered: &Delivered<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        let fields = delivered.masker.output.fields.iter();
        let sequences: Vec<_> = fields.filter_map(|field| existing.column(&field.name)?.sequence).collect();
        let denied = "select id::regclass::text from unnest($1::oid[]) id
                      where not (has_sequence_privilege(id, 'update') and has_sequence_privilege(id, 'select, usage'))";
        for row in query(&self.target, denied, &[&sequences]).await? {
            let message =
                format!("the role of sink {} may not advance sequence {}", self.sink, row.get::<_, &str>(0));
            self.refuse(
                Code::MissingPrivilege,
                &delivered.table.name,
                message,
                "grant it SELECT and UPDATE on that sequence",
            );
        }
        Ok(())
    }

    /// Once a table `is_known`, a column that does not fit is a change of schema, which the sink waits out.
    fn compare_columns(&mut self, delivered: &Delivered<'_>, existing: &TargetTable, is_known: bool) {
        let (masker, name) = (delivered.masker, &delivered.table.name);
        for field in &self.shape(delivered).fields {
            let (source, target) = (name.column(&field.name), existing.name.column(&field.name));
            let collides = |key: &[String]| {
                masker.plan.position(&field.name).is_some_and(|it| !masker.keeps_apart(it, key))
                    && !field.source.makes_null
            };
            let unique = existing
                .uniques
                .iter()
                .find(|unique| unique.columns.contains(&field.name) && collides(&unique.columns));
            let (code, why, remedy) = match (existing.column(&field.name), unique) {
                (_, Some(unique)) => (
                    Code::UniqueCollision,
                    format!("is unique by {}, but the mask gives many values one result", unique.name),
                    "use `email`, `hash` or `fpe`, or add guarantee = \"consistent\"",
                ),
                (Some(column), _) if column.not_null && field.source.makes_null => (
                    Code::NullInNotNull,
                    "is NOT NULL, but the mask can give NULL".to_owned(),
                    "use another mask, or drop NOT NULL there",
                ),
                _ if is_known => continue,
                (None, _) => (Code::TargetMismatch, "does not exist".to_owned(), "add it there, or omit it"),
                (Some(column), _) if column.generated => (
                    Code::TargetMismatch,
                    "is generated, and takes no value".to_owned(),
                    "omit it, or drop its expression there",
                ),
                (Some(column), _) if fits(&field.data_type, &column.data_type) => {
                    continue;
                }
                (Some(column), _) => {
                    let code = match field.data_type.kind() == column.data_type.kind() {
                        _ if !field.source.masked => Code::TargetMismatch,
                        true => Code::ValueTooLong,
                        false => Code::TypeMismatch,
                    };
                    (
                        code,
                        format!("is {}, and would get {}", column.sql_type, field.data_type),
                        "change its type there, or use a mask that fits",
                    )
                }
            };
            self.refuse(
                code,
                name,
                format!("{source} does not fit sink {}: {target} {why}", self.sink),
                remedy,
            );
        }
        let is_fed = |column: &str| masker.output.fields.iter().any(|field| field.name == column);
        for column in existing
            .columns
            .iter()
            .filter(|it| !is_known && it.not_null && !it.has_default && !is_fed(&it.name))
        {
            let message = format!(
                "{} in sink {} is NOT NULL with no default, and gets no value",
                existing.name.column(&column.name),
                self.sink
            );
            self.refuse(
                Code::TargetMismatch,
                name,
                message,
                "give it a default there, or mask its source column instead of omitting it",
            );
        }
    }

    /// The target may have foreign keys that the source lacks.
    async fn compare_foreign_keys(
        &mut self,
        delivered: &Delivered<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        let select = "
            select conname::text, own.attname::text, nspname::text, relname::text, other.attname::text
            from pg_constraint cross join unnest(conkey, confkey) ends(own, other)
            join pg_attribute own on (own.attrelid, own.attnum) = (conrelid, ends.own)
            join pg_attribute other on (other.attrelid, other.attnum) = (confrelid, ends.other)
            join pg_class c on c.oid = confrelid join pg_namespace n on n.oid = relnamespace
            where contype = 'f' and conrelid = $1";
        let keyring = self.config.keyring.clone()?;
        let fingerprint = |end: &Delivered<'_>, column: &str| {
            let plan = &end.masker.plan;
            let column = plan.position(column).filter(|&column| plan.fates[column].leaves())?;
            Some(end.masker.fingerprint(column, &keyring, &|other| plan.name(other).into()))
        };
        for row in query(&self.target, select, &[&existing.oid]).await? {
            let referenced = TableName { schema: row.get(2), name: row.get(3) };
            let to = self.tables.iter().find(|it| self.settings.target_name(&it.table.name) == referenced);
            // A table that walmask does not write has raw keys, if any.
            let other = to.map_or(Some(None), |to| fingerprint(to, row.get(4)));
            if fingerprint(delivered, row.get(1)).zip(other).is_some_and(|(own, other)| own != other) {
                let message = format!(
                    "foreign key {} in sink {} joins {} to {}, but they are not masked alike",
                    display_identifier(row.get(0)),
                    self.sink,
                    existing.name.column(row.get(1)),
                    referenced.column(row.get(4))
                );
                self.refuse(
                    Code::ForeignKeyMismatch,
                    &delivered.table.name,
                    message,
                    "give both the same mask, options and label",
                );
            }
        }
        Ok(())
    }
}
