//! A table as walmask creates it, and the statements for that. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::{Attachment, ColumnNumber, Relation, TableName, quote_identifier};

use super::backfill::digest;
use super::checkpoint_table::Created;
use super::objects::Address;
use super::partitions::Tree;
use super::source_ddl::PartKind;

pub const NOT_VALID: &str = " NOT VALID";

pub struct TableDesign {
    /// The rows that it is for. They have no fields if it is there without rows.
    pub relation: Arc<Relation>,
    pub target: TableName,
    pub columns: Vec<ColumnDesign>,
    /// Keys, checks and indexes, which are quicker to add once the rows are in.
    pub parts: Vec<PartDesign>,
    pub foreign_keys: Vec<ForeignKeyDesign>,
    pub tree: Option<Tree>,
    /// The objects that it refers to.
    pub needs: Vec<Address>,
    /// What the copy lacks, and why.
    pub left_out: Vec<(String, &'static str)>,
    /// The quoted names of the unique indexes that it lacks because masked values may break them, with their statements.
    pub unsafe_indexes: Vec<(String, String)>,
}

#[derive(Default)]
pub struct ColumnDesign {
    pub name: String,
    pub number: Option<ColumnNumber>,
    pub sql_type: String,
    pub not_null: bool,
    /// Whether it gets no values.
    pub is_empty: bool,
    /// From `COLLATE` on.
    pub collation: String,
    /// For a generated column.
    pub expression: Option<String>,
    /// From `GENERATED` on.
    pub identity: Option<String>,
    pub default: Option<String>,
    /// The statements to run before and after the column is made.
    pub sequence: (Option<String>, Option<String>),
    /// With its schema, as SQL.
    pub owned_sequence: Option<String>,
}

/// A key, a check or an index.
pub struct PartDesign {
    /// Quoted.
    pub name: String,
    pub kind: PartKind,
    pub definition: String,
    /// What it keeps unique among all rows and at all times: columns and expressions, as Postgres prints them.
    pub unique: Vec<String>,
    /// For one that a row of the source may fail here, for its masks, a function or its age: what no row may make false or
    /// raise an error in. A table whose rows do goes without the part.
    pub condition: Option<String>,
    /// Whether only rows from before it may fail that. A backfill then adds it after its rows.
    pub spares_old_rows: bool,
}

pub struct ForeignKeyDesign {
    pub name: String,
    /// By the source's name.
    pub references: TableName,
    pub statement: String,
}

impl ColumnDesign {
    pub fn sql(&self) -> String {
        self.sql_for_filled_table() + if self.not_null { " NOT NULL" } else { "" }
    }

    pub fn is_text(&self) -> bool {
        self.sql_type.trim_end_matches("[]") == "text"
    }

    /// Without NOT NULL, since the rows that are there may get no value.
    pub fn sql_for_filled_table(&self) -> String {
        let identity = self.identity.iter().map(|identity| format!(" {identity}"));
        let default = self.default.iter().map(|default| format!(" DEFAULT {default}"));
        self.bare_sql() + &identity.chain(default).collect::<String>()
    }

    pub fn has_sequence(&self) -> bool {
        self.identity.is_some()
            || self.sequence.0.is_some()
            || self.default.as_ref().is_some_and(|it| it.starts_with("nextval("))
    }

    pub fn is_generated(&self) -> bool {
        self.expression.is_some()
    }

    pub fn type_sql(&self) -> String {
        let generated = self
            .expression
            .as_ref()
            .map_or(String::new(), |it| format!(" GENERATED ALWAYS AS ({it}) STORED"));
        format!("{}{}{generated}", self.sql_type, self.collation)
    }

    pub fn bare_sql(&self) -> String {
        format!("{} {}", quote_identifier(&self.name), self.type_sql())
    }

    /// An identity needs a column that is NOT NULL.
    pub fn default_statements(&self, table: &TableName, with_identity: bool) -> Vec<String> {
        let alter = format!("ALTER TABLE {} ALTER {}", table.sql(), quote_identifier(&self.name));
        let statements = [
            self.sequence.0.clone(),
            self.identity
                .as_ref()
                .filter(|_| with_identity)
                .map(|identity| format!("{alter} ADD {identity}")),
            self.default.as_ref().map(|default| format!("{alter} SET DEFAULT {default}")),
            self.sequence.1.clone(),
        ];
        statements.into_iter().flatten().collect()
    }
}

impl PartDesign {
    /// The statement that adds it to a table, under a quoted name.
    pub fn statement(&self, table: &TableName, name: &str) -> String {
        let (table, definition) = (table.sql(), &self.definition);
        match self.kind {
            PartKind::Index { unique: true } => format!("CREATE UNIQUE INDEX {name} ON {table}{definition}"),
            PartKind::Index { unique: false } => format!("CREATE INDEX {name} ON {table}{definition}"),
            _ => format!("ALTER TABLE {table} ADD CONSTRAINT {name} {definition}"),
        }
    }

    /// A statement that fails if a row does not meet its condition.
    pub fn trial(&self, table: &TableName) -> Option<String> {
        let (table, condition) = (table.sql(), self.condition.as_ref()?);
        Some(format!(
            "SELECT 1 / (1 - count(*)) FROM (SELECT FROM {table} WHERE ({condition}) IS FALSE LIMIT 1) failing"
        ))
    }

    /// The statement that gives it its own name, if it was added under another.
    pub fn rename_statement(&self, table: &TableName, from: &str) -> String {
        match self.kind {
            PartKind::Index { .. } => {
                format!("ALTER INDEX {} RENAME TO {}", TableName::new(&table.schema, from).sql(), self.name)
            }
            _ => format!("ALTER TABLE {} RENAME CONSTRAINT {from} TO {}", table.sql(), self.name),
        }
    }

    /// Whether it is a key on exactly these columns.
    pub fn is_key_on(&self, columns: &[&str]) -> bool {
        let has =
            |column: &&str| self.unique.iter().any(|it| it == column || *it == quote_identifier(column));
        self.unique.len() == columns.len() && columns.iter().all(has)
    }
}

pub fn warn_of_missing_key(table: &TableName, key: &str, cause: &Diagnostic) {
    let message = format!("{table} goes without foreign key {key}: {}", cause.message);
    let remedy = "add it by hand if it is needed there and the delivered rows satisfy it";
    Diagnostic::warning(Code::TargetLeftOut, message, remedy).log();
}

impl TableDesign {
    /// Whether it is there without rows.
    pub fn is_hollow(&self) -> bool {
        self.relation.fields.is_empty()
    }

    /// What it goes without and why, for a list of several tables'.
    pub fn notes(&self) -> impl Iterator<Item = (String, String)> {
        self.left_out.iter().map(|(what, why)| (format!("{what} of {}", self.target), why.to_string()))
    }

    /// What follows the columns in `CREATE TABLE`.
    pub fn partitioning(&self) -> String {
        self.tree.as_ref().map_or(String::new(), |tree| format!(" PARTITION BY {}", tree.key))
    }

    /// Its columns without defaults and sequences, for a table that gets those from [`Self::default_statements`].
    pub fn bare_columns(&self) -> String {
        const LONGEST_NAME: usize = 63;
        let columns = self.columns.iter().map(|column| {
            // From Postgres 18, NOT NULL has a name, which would come from the table's first one.
            let name = format!("{}_{}_not_null", self.target.name, column.name);
            match column.not_null || column.identity.is_some() {
                false => column.bare_sql(),
                true if name.len() > LONGEST_NAME => column.bare_sql() + " NOT NULL",
                true => format!("{} CONSTRAINT {} NOT NULL", column.bare_sql(), quote_identifier(&name)),
            }
        });
        columns.collect::<Vec<_>>().join(", ")
    }

    pub fn default_statements(&self) -> Vec<String> {
        self.columns.iter().flat_map(|column| column.default_statements(&self.target, true)).collect()
    }

    /// The names that its indexes, its partitions and its own sequences take, as SQL.
    pub fn relation_names(&self) -> Vec<String> {
        let indexes = self.parts.iter().filter(|part| part.kind != PartKind::Check);
        let indexes = indexes.map(|part| format!("{}.{}", quote_identifier(&self.target.schema), part.name));
        let partitions = self.tree.iter().flat_map(|tree| &tree.partitions).flat_map(|partition| {
            let indexes =
                partition.indexes.iter().map(|it| TableName::new(&partition.name.schema, &it.1).sql());
            indexes.chain([partition.name.sql()])
        });
        indexes
            .chain(partitions)
            .chain(self.columns.iter().filter_map(|column| column.owned_sequence.clone()))
            .collect()
    }

    pub fn part_statements(&self) -> Vec<String> {
        self.parts.iter().map(|part| part.statement(&self.target, &part.name)).collect()
    }

    pub fn create_statements(&self) -> Vec<String> {
        let columns: Vec<_> = self.columns.iter().map(ColumnDesign::sql).collect();
        let table =
            format!("CREATE TABLE {} ({}){}", self.target.sql(), columns.join(", "), self.partitioning());
        let before = self.columns.iter().filter_map(|column| column.sequence.0.clone());
        before
            .chain([table])
            .chain(self.columns.iter().filter_map(|column| column.sequence.1.clone()))
            .collect()
    }

    /// The source's partitions whose rows go into partitions of its own.
    pub fn leaves(&self) -> BTreeSet<Attachment> {
        self.tree.iter().flat_map(Tree::attachments).collect()
    }

    pub fn created(&self) -> Created {
        let columns: BTreeMap<_, _> =
            self.columns.iter().filter_map(|it| Some((it.name.clone(), it.number?))).collect();
        let tree =
            Vec::from_iter(self.tree.as_ref().map(|tree| format!("-- {}", digest(&format!("{tree:?}")))));
        let mut created = Created {
            definition: [self.create_statements(), self.part_statements(), tree].concat(),
            columns,
            empty: self.columns.iter().filter(|it| it.is_empty).filter_map(|it| it.number).collect(),
            ..Created::default()
        };
        self.tree.iter().for_each(|tree| created.note_partitions(tree));
        created
    }
}
