//! From a source table and its masked shape to the design of its copy. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use walmask_core::event::{ColumnNumber, Field, Relation, TableName, display_identifier, quote_identifier};
use walmask_postgres::quote_literal;
use walmask_sdk::Kind;

use super::design::{ColumnDesign, NOT_VALID, PartDesign, TableDesign};
use super::expression::{literals, may_quote_value, mentions};
use super::objects::{
    Address, Availability, NAME_TYPES, PG_CLASS, PG_COLLATION, PG_TYPE, SECRET, VOLATILE, dependent_name,
    holds_personal_data, holds_secret, partition_name,
};
use super::partitions::Tree;
use super::source_ddl::{Part, PartKind, SourceColumn, SourceDdl};
use super::target::fits;
use crate::settings::PostgresSettings;

const BREAKS: &str = "masked values could break it";
const STAYS_IN: &str = "a column of it does not leave";
/// A transaction makes all of a table's partitions and their indexes, and the server's lock table has some 6,400 places.
const MOST_RELATIONS: usize = 2000;

pub struct Designer<'a> {
    source_ddl: &'a SourceDdl,
    relation: &'a Relation,
    settings: &'a PostgresSettings,
    objects: &'a Availability,
    target: TableName,
    /// The columns that are there without values.
    empty: BTreeSet<ColumnNumber>,
    needs: Vec<Address>,
    left_out: Vec<(String, &'static str)>,
}

/// Whether a masked column becomes text because its type's labels, checks or defaults may be hidden values. An enum
/// stays if each of its labels is a result of the mask.
fn hides_type(field: &Field, source: &SourceColumn) -> bool {
    let gives_all_labels = source.data_type.kind() == Kind::Enum
        && field.data_type.scalar.labels == source.data_type.scalar.labels;
    field.source.masked && source.has_user_parts && !gives_all_labels
}

fn names_objects(field: &Field) -> bool {
    NAME_TYPES.iter().any(|(name, _)| field.data_type.scalar.name == *name)
}

/// As in `'INV-' || nextval(…)`, where no literal is a whole value.
fn only_dresses_a_number(default: &Part) -> bool {
    let is_short = |literal: &String| literal.len() <= if literal.parse::<f64>().is_ok() { 2 } else { 12 };
    let long = literals(&default.definition).iter().filter(|it| !is_short(it)).count();
    let sequences = default.definition.matches("'::regclass)").count();
    matches!(default.kind, PartKind::Default(_))
        && default.definition.contains("nextval('")
        && long <= sequences
}

impl<'a> Designer<'a> {
    /// `may_be_empty` tells which of the columns that the rows lack are to be there all the same.
    pub fn design(
        (source_ddl, relation): (&'a SourceDdl, &'a Relation),
        settings: &'a PostgresSettings,
        objects: &'a Availability,
        may_be_empty: impl Fn(ColumnNumber) -> bool,
    ) -> TableDesign {
        let (target, (empty, needs, left_out)) = (settings.target_name(&relation.name), <_>::default());
        let mut designer = Self { source_ddl, relation, settings, objects, target, empty, needs, left_out };
        let lacking = source_ddl
            .columns
            .iter()
            .filter(|it| relation.fields.iter().all(|field| field.source.number != Some(it.number)));
        let (generated, others): (Vec<_>, Vec<_>) = lacking.partition(|it| it.generated);
        designer.empty = others.iter().map(|it| it.number).filter(|&it| may_be_empty(it)).collect();
        let mut columns: Vec<_> = relation.fields.iter().map(|field| designer.delivered(field)).collect();
        for source in generated {
            match designer.generated(source) {
                Some(column) => columns.push(column),
                None => designer.empty.extend(Some(source.number).filter(|&it| may_be_empty(it))),
            }
        }
        for source in
            source_ddl.columns.iter().filter(|it| designer.empty.contains(&it.number)).collect::<Vec<_>>()
        {
            columns.push(designer.empty_column(source));
        }
        columns.sort_by_key(|column| column.number.unwrap_or(ColumnNumber::MAX));
        let (parts, unsafe_indexes) = designer.parts(&columns);
        let tree = source_ddl.tree.as_ref().and_then(|tree| designer.tree(tree));
        let Self { target, needs, left_out, .. } = designer;
        let relation = Arc::new(relation.clone());
        TableDesign {
            relation,
            target,
            columns,
            parts,
            foreign_keys: Vec::new(),
            tree,
            needs,
            left_out,
            unsafe_indexes,
        }
    }

    fn parts(&mut self, columns: &[ColumnDesign]) -> (Vec<PartDesign>, Vec<(String, String)>) {
        let (mut parts, mut unsafe_indexes) = (Vec::new(), Vec::new());
        for part in &self.source_ddl.parts {
            let kind = match part.kind {
                PartKind::Default(_) | PartKind::ForeignKey => continue,
                PartKind::Index { .. } => "index",
                _ => "constraint",
            };
            let is_key = matches!(part.kind, PartKind::Key | PartKind::Index { unique: true })
                && part.predicate.is_none()
                && !part.definition.contains(" DEFERRABLE");
            let design = PartDesign {
                name: quote_identifier(&self.object_name(&part.name)),
                kind: part.kind,
                definition: part.definition.clone(),
                unique: if is_key { part.keys.clone() } else { Vec::new() },
                condition: self.condition(part),
                spares_old_rows: part.definition.ends_with(NOT_VALID) && !self.may_fail_new_rows(part),
            };
            if part.is_at_risk && part.kind == (PartKind::Index { unique: true }) {
                unsafe_indexes.push((design.name.clone(), design.statement(&self.target, &design.name)));
            }
            let is_present =
                |number: &ColumnNumber| columns.iter().any(|column| column.number == Some(*number));
            match self.obstacle(part, part.columns.iter().all(is_present)) {
                Some(why) => self.left_out.push((format!("{kind} {}", display_identifier(&part.name)), why)),
                None => parts.push(design),
            }
        }
        (parts, unsafe_indexes)
    }

    fn may_fail_new_rows(&self, check: &Part) -> bool {
        self.objects.runs_code(&check.needs) || check.columns.iter().any(|&it| self.is_hidden(it))
    }

    /// See [`PartDesign::condition`].
    fn condition(&self, part: &Part) -> Option<String> {
        let runs_code = self.objects.runs_code(&part.needs);
        if let Some(check) = &part.check {
            return (self.may_fail_new_rows(part) || part.definition.ends_with(NOT_VALID))
                .then(|| check.clone());
        }
        let predicate = part.predicate.as_deref().unwrap_or("true");
        runs_code.then(|| {
            format!("case when {predicate} then pg_column_size(row({})) > 0 end", part.keys.join(", "))
        })
    }

    fn tree(&mut self, source: &Tree) -> Option<Tree> {
        let is_hidden = |name: &String| {
            self.source_ddl.columns.iter().any(|it| it.name == *name && self.is_hidden(it.number))
        };
        let relations: usize = source.partitions.iter().map(|it| 3 + it.indexes.len()).sum();
        let obstacle = match () {
            () if source.columns.iter().any(is_hidden) => Some("their bounds could hold a hidden value"),
            () if source.has_user_parts => Some("their key needs a function or the like of the user's"),
            () if source.sorts_text && self.objects.has_other_collation => {
                Some("the target's collation would sort rows into other ranges")
            }
            () if relations > MOST_RELATIONS => Some("they are too many to make in one transaction"),
            () => None,
        };
        self.left_out.extend(obstacle.map(|why| ("its partitions".to_owned(), why)));
        let mut tree = obstacle.is_none().then(|| source.clone())?;
        for partition in &mut tree.partitions {
            partition.name = partition_name(self.settings, &self.relation.name, &partition.name);
            partition
                .indexes
                .iter_mut()
                .for_each(|it| *it = (self.object_name(&it.0), self.object_name(&it.1)));
        }
        Some(tree)
    }

    fn field(&self, number: ColumnNumber) -> Option<&Field> {
        self.relation.fields.iter().find(|field| field.source.number == Some(number))
    }

    fn is_hollow(&self) -> bool {
        self.relation.fields.is_empty()
    }

    fn object_name(&self, name: &str) -> String {
        dependent_name(&self.relation.name, &self.target, name)
    }

    /// Whether a column holds something other than the source's values.
    fn is_hidden(&self, number: ColumnNumber) -> bool {
        let is_own =
            |number| self.empty.contains(&number) || self.field(number).is_some_and(|it| it.source.masked);
        let reads_hidden = |part: &Part| part.columns.iter().any(|&it| is_own(it));
        is_own(number) || self.field(number).is_none() && self.default_of(number).is_some_and(reads_hidden)
    }

    /// Whether a column has another type than the source's, apart from its domains.
    fn is_retyped(&self, number: ColumnNumber) -> bool {
        self.source_ddl.column(number).is_some_and(|column| {
            let becomes_text = |field: &Field| {
                field.data_type.kind() != column.data_type.kind()
                    || hides_type(field, column)
                    || names_objects(field)
            };
            !self.objects.has((PG_TYPE, column.base.oid)) || self.field(number).is_some_and(becomes_text)
        })
    }

    fn default_of(&self, number: ColumnNumber) -> Option<&'a Part> {
        self.source_ddl.parts.iter().find(|part| part.kind == PartKind::Default(number))
    }

    /// The sequence that a default only draws from, if that is made with its table.
    fn serial(&self, part: &Part) -> Option<Address> {
        let PartKind::Default(number) = part.kind else { return None };
        let sequence = (PG_CLASS, self.source_ddl.column(number)?.sequence.as_ref()?.oid);
        (part.is_serial() && part.needs == [sequence] && !self.objects.has(sequence)).then_some(sequence)
    }

    /// Whether a literal in it may be a value of a hidden column.
    fn quotes_hidden(&self, part: &Part) -> bool {
        let hidden = part
            .columns
            .iter()
            .filter(|&&it| self.is_hidden(it))
            .filter_map(|&it| self.source_ddl.column(it));
        let reads_hidden = |text: &&String| hidden.clone().any(|column| mentions(text, &column.name));
        match part.kind {
            _ if hidden.clone().next().is_none() => false,
            PartKind::Default(_) if only_dresses_a_number(part) => holds_personal_data(&part.definition),
            PartKind::Default(_) | PartKind::Check => may_quote_value(&part.definition),
            _ => part.keys.iter().chain(&part.predicate).filter(reads_hidden).any(|it| may_quote_value(it)),
        }
    }

    /// Why the values that a part would meet may break it.
    fn hazard(&self, part: &Part) -> Option<&'static str> {
        let is_masked = part.columns.iter().any(|&number| self.is_hidden(number));
        let reads_empty = part.columns.iter().any(|number| self.empty.contains(number));
        // Preflight vouches for the masks, but not for what is generated from them.
        let is_derived = part
            .columns
            .iter()
            .any(|&it| self.field(it).is_none() && !self.empty.contains(&it) && self.is_hidden(it));
        let is_computed = part.predicate.is_some() || part.keys.iter().any(|key| key.contains('('));
        let lets_nulls_repeat = !is_computed
            && !["PRIMARY KEY", " NULLS NOT DISTINCT"].iter().any(|it| part.definition.contains(it));
        match part.kind {
            PartKind::Key | PartKind::Index { unique: true } if reads_empty && !lets_nulls_repeat => {
                Some(STAYS_IN)
            }
            PartKind::Check | PartKind::Exclusion if reads_empty => Some(STAYS_IN),
            PartKind::Key | PartKind::Index { unique: true } | PartKind::Check if is_derived => Some(BREAKS),
            _ if part.is_at_risk || is_masked && part.parses_text => Some(BREAKS),
            PartKind::Check if self.objects.reads_tables(&part.needs) => {
                Some("its function reads other rows")
            }
            PartKind::Check | PartKind::Exclusion if is_masked && !part.has_passed => Some(BREAKS),
            _ => None,
        }
    }

    /// Why a part cannot be carried over. If it can, what it needs is noted.
    fn obstacle(&mut self, part: &Part, has_columns: bool) -> Option<&'static str> {
        let needs: Vec<_> = part.needs.iter().copied().filter(|&it| Some(it) != self.serial(part)).collect();
        let is_plain_index =
            part.definition.starts_with(" USING btree (") && part.definition.matches('(').count() == 1;
        let is_retyped = part.kind != PartKind::Key
            && !is_plain_index
            && part.columns.iter().any(|&it| self.is_retyped(it));
        let is_vouched_for = self.settings.is_harmless(&self.relation.name);
        let obstacle = (!has_columns)
            .then_some(if part.columns.contains(&0) { "it reads the whole row" } else { STAYS_IN })
            .or_else(|| self.objects.obstacle(&needs));
        let obstacle = obstacle.or_else(|| self.hazard(part).filter(|_| !self.is_hollow())).or(match () {
            () if part.is_volatile && (part.kind == PartKind::Check || !self.settings.trusts_source) => {
                Some(VOLATILE)
            }
            () if is_retyped => Some("a column of it becomes text"),
            () if is_vouched_for => None,
            () if self.quotes_hidden(part) => Some("it could hold a raw value"),
            () => holds_secret(&part.definition).then_some(SECRET),
        });
        self.needs.extend(needs.into_iter().filter(|_| obstacle.is_none()));
        obstacle
    }

    /// With the source's type, or its base type, if the target has that. Otherwise it is text.
    fn column(&mut self, source: &SourceColumn, has_domain: bool, has_type: bool) -> ColumnDesign {
        let candidates = [has_domain.then_some(&source.declared), has_type.then_some(&source.base)];
        let sql_type = candidates.into_iter().flatten().find(|it| self.objects.has((PG_TYPE, it.oid)));
        self.needs.extend(sql_type.map(|it| (PG_TYPE, it.oid)));
        let mut design = ColumnDesign {
            name: source.name.clone(),
            number: Some(source.number),
            sql_type: sql_type.map_or_else(|| text_type(source.data_type.is_array()), |it| it.text.clone()),
            ..ColumnDesign::default()
        };
        let name = display_identifier(&source.name);
        if has_domain && !self.is_hollow() && !self.objects.has((PG_TYPE, source.declared.oid)) {
            self.left_out.push((format!("the type of {name}"), "walmask does not create it there"));
        }
        match source.collation.as_ref().filter(|_| source.data_type.kind() == Kind::Text) {
            Some((oid, collation)) if self.objects.has((PG_COLLATION, *oid)) => {
                self.needs.push((PG_COLLATION, *oid));
                design.collation = format!(" COLLATE {collation}");
            }
            Some(_) => {
                self.left_out.push((format!("the collation of {name}"), "walmask does not create it there"))
            }
            None => {}
        }
        design
    }

    fn delivered(&mut self, field: &Field) -> ColumnDesign {
        let (name, number) = (field.name.clone(), field.source.number);
        // A column that the source has dropped or narrowed since, or whose results do not fit, is text.
        let Some(source) = number.and_then(|number| self.source_ddl.column(number)) else {
            return ColumnDesign {
                name,
                number,
                sql_type: text_type(field.data_type.is_array()),
                ..<_>::default()
            };
        };
        let has_type =
            fits(&field.data_type, &source.data_type) && !hides_type(field, source) && !names_objects(field);
        if names_objects(field) {
            let what = format!("the type of {}", display_identifier(&name));
            self.left_out.push((what, "its values name objects that the target may lack"));
        }
        // A domain's checks and default are for raw values.
        let mut design = self.column(source, has_type && !field.source.masked, has_type);
        if !has_type {
            design.sql_type = text_type(field.data_type.is_array());
        }
        (design.name, design.not_null) = (name, source.not_null && !field.source.makes_null);
        self.add_identity(&mut design, source);
        self.add_default(&mut design, source);
        design
    }

    /// In a table with rows it must take NULL, which its domain may refuse.
    fn empty_column(&mut self, source: &SourceColumn) -> ColumnDesign {
        let mut design = ColumnDesign { is_empty: true, ..self.column(source, self.is_hollow(), true) };
        if self.is_hollow() {
            design.not_null = source.not_null;
            self.add_identity(&mut design, source);
        }
        if !source.generated {
            self.add_default(&mut design, source);
        }
        design
    }

    fn sequence_name(&self, name: &str) -> String {
        TableName::new(&self.target.schema, self.object_name(name)).sql()
    }

    fn add_identity(&self, design: &mut ColumnDesign, source: &SourceColumn) {
        let identity = source.identity.as_ref().zip(source.sequence.as_ref());
        let Some((when, sequence)) = identity.filter(|_| !self.is_retyped(source.number)) else { return };
        let is_usual = sequence.name == format!("{}_{}_seq", self.relation.name.name, source.name);
        let name = self.sequence_name(&sequence.name);
        let named = if is_usual { String::new() } else { format!("SEQUENCE NAME {name} ") };
        design.identity = Some(format!(
            "GENERATED {when} AS IDENTITY ({named}{})",
            sequence.options(self.is_hidden(source.number))
        ));
        design.owned_sequence = Some(name);
    }

    fn add_default(&mut self, design: &mut ColumnDesign, source: &SourceColumn) {
        // One that needs another table is an object of its own.
        let Some(default) = self.default_of(source.number).filter(|it| !self.objects.is_late(it.address))
        else {
            return;
        };
        if let Some(why) = self.obstacle(default, true) {
            return self.left_out.push((format!("the default of {}", display_identifier(&design.name)), why));
        }
        let Some(sequence) = source.sequence.as_ref().filter(|_| self.serial(default).is_some()) else {
            design.default = Some(self.objects.renamer.apply(&default.definition));
            return;
        };
        let (name, options) =
            (self.sequence_name(&sequence.name), sequence.options(self.is_hidden(source.number)));
        design.default = Some(format!("nextval({})", quote_literal(&name)));
        design.sequence = (
            Some(format!(
                "CREATE SEQUENCE IF NOT EXISTS {name} AS {0} {options}; ALTER SEQUENCE {name} AS {0} {options}",
                sequence.sql_type
            )),
            Some(format!(
                "ALTER SEQUENCE {name} OWNED BY {}.{}",
                self.target.sql(),
                quote_identifier(&design.name)
            )),
        );
        design.owned_sequence = Some(name);
    }

    /// The target computes it from the masked values.
    fn generated(&mut self, source: &SourceColumn) -> Option<ColumnDesign> {
        let expression = self.default_of(source.number)?;
        let is_there = |number: &ColumnNumber| {
            *number == source.number || self.field(*number).is_some() || self.empty.contains(number)
        };
        let (has_inputs, masked) = (expression.columns.iter().all(is_there), self.is_hidden(source.number));
        let leak = (masked && source.has_user_parts).then_some("its type could hold a raw value");
        if let Some(why) = leak.or_else(|| self.obstacle(expression, has_inputs)) {
            self.left_out.push((format!("generated column {}", display_identifier(&source.name)), why));
            return None;
        }
        let mut design = self.column(source, !masked, true);
        let may_grow = source.data_type.kind() == Kind::Text && source.data_type.scalar.length.is_some();
        if masked && may_grow && !source.data_type.is_array() && !self.is_hollow() {
            design.sql_type = text_type(false);
        }
        Some(ColumnDesign {
            not_null: source.not_null && !masked,
            expression: Some(expression.definition.clone()),
            ..design
        })
    }
}

fn text_type(is_array: bool) -> String {
    format!("text{}", if is_array { "[]" } else { "" })
}
