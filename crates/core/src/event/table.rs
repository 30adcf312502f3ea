use serde::{Deserialize, Serialize};
use walmask_sdk::{ColumnType, Kind};

use super::{Derivation, RelationKind, TableName, quote_identifier};

pub type Oid = u32;
/// `pg_attribute.attnum`, which a column keeps when it is renamed and no other column ever gets.
pub type ColumnNumber = i16;

/// A type with its domains resolved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DataType {
    /// The type itself, or an array's element.
    pub scalar: ColumnType,
    /// For an array, the byte between its elements.
    pub array_delimiter: Option<u8>,
}

impl DataType {
    pub fn named(name: &str) -> Self {
        Self { scalar: ColumnType::named(name), array_delimiter: None }
    }

    pub fn kind(&self) -> Kind {
        self.scalar.kind()
    }

    pub fn is_array(&self) -> bool {
        self.array_delimiter.is_some()
    }
}

impl std::fmt::Display for DataType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.scalar, if self.is_array() { "[]" } else { "" })
    }
}

/// The shape of a batch's rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relation {
    pub oid: Oid,
    pub name: TableName,
    pub fields: Vec<Field>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub data_type: DataType,
    /// Whether it is part of the replica identity, and so of every old row.
    pub identity: bool,
    pub source: Provenance,
    /// What its mask makes of every value, where that is one value and the column is NOT NULL.
    pub constant: Option<String>,
    /// What the rows that are older than the column have in it, unless that is NULL or differs from row to row.
    pub missing: Option<MissingValue>,
}

/// The default with which a column was added, as Postgres keeps it for the rows that it did not rewrite.
#[derive(Clone, PartialEq, Eq)]
pub struct MissingValue(pub String);

impl std::fmt::Debug for MissingValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("MissingValue")
    }
}

/// Where a field's values come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Provenance {
    /// `None` where an old change could mean either of two columns.
    pub number: Option<ColumnNumber>,
    pub masked: bool,
    /// Whether a mask may have turned a value into NULL.
    pub makes_null: bool,
    /// As the catalog had it when it was last read, which may be after the change.
    pub not_null: bool,
    /// Its place in the table's key.
    pub key_place: Option<i32>,
    pub is_key_deferrable: bool,
    pub is_serial: bool,
}

impl Relation {
    /// The fields that tell its rows apart, in the order of the key's index.
    pub fn key(&self) -> Vec<usize> {
        // A change names its identity, and only where that is the whole row is the catalog needed.
        let is_whole_row = self.fields.iter().all(|field| field.identity);
        let is_key =
            |field: &Field| if is_whole_row { field.source.key_place.is_some() } else { field.identity };
        let mut key: Vec<_> = (0..self.fields.len()).filter(|&index| is_key(&self.fields[index])).collect();
        key.sort_by_key(|&index| self.fields[index].source.key_place);
        key
    }

    /// Equal for two relations whose rows can be mixed in one table.
    pub fn shape(&self) -> String {
        let field =
            |it: &Field| format!("{:?} {} {} {};", it.name, it.data_type, it.identity, it.source.not_null);
        self.fields.iter().map(field).collect()
    }

    /// The field of this name, or else one that differs only in letter case.
    pub fn position(&self, name: &str) -> Option<usize> {
        let names = || self.fields.iter().map(|field| &field.name);
        names()
            .position(|own| own == name)
            .or_else(|| names().position(|own| own.to_lowercase() == name.to_lowercase()))
    }
}

/// A plain table or the root of a partitioned one, as the catalog has it. For `copy`, also a view or a foreign table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub oid: Oid,
    pub name: TableName,
    pub kind: RelationKind,
    pub derivation: Derivation,
    /// False for a materialized view that awaits its first refresh.
    pub populated: bool,
    /// The tables that it inherits from, at any depth.
    pub ancestors: Vec<TableName>,
    pub partitioned: bool,
    /// False for an unlogged table, which cannot be published.
    pub logged: bool,
    pub from_extension: bool,
    /// Whether the connected role owns it, which publishing it takes.
    pub owned: bool,
    /// Whether the connected role may use its schema.
    pub reachable: bool,
    /// Whether row-level security applies to the connected role.
    pub row_security: bool,
    pub columns: Vec<TableColumn>,
    pub dropped_columns: Vec<ColumnNumber>,
    pub identity: Identity,
    pub unique_keys: Vec<UniqueKey>,
    pub foreign_keys: Vec<ForeignKey>,
    /// What holds its rows in this database: its partitions, or itself if it is stored.
    pub leaves: Vec<Leaf>,
    /// Its foreign partitions, which are not leaves, and its unlogged ones, which are.
    pub partitions_without_wal: Vec<TableName>,
    /// Changes with its columns, defaults, constraints, indexes and replica identity.
    pub definition: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableColumn {
    pub number: ColumnNumber,
    pub name: String,
    pub data_type: DataType,
    pub collation: Collation,
    pub not_null: bool,
    /// Its place in the index of the replica identity, or else of the primary key.
    pub key_place: Option<i32>,
    /// Whether it is in such a key, and rows may share that in the middle of a transaction.
    pub is_key_deferrable: bool,
    /// Whether its default is a sequence's next value or a UUID.
    pub is_serial: bool,
    pub generated: bool,
    /// Generated, and computed when it is read, so that no publication can have it.
    pub is_virtual: bool,
    pub has_default: bool,
    pub missing: Option<MissingValue>,
    /// The OID of each enum label in its type, in their order, with the transaction that named it. Under 0, a checksum
    /// of each attribute of a composite.
    pub type_parts: Vec<(Oid, u32)>,
    /// Whether the connected role may select it.
    pub readable: bool,
    /// Whether its values can be long enough to be stored out of line.
    pub toastable: bool,
    /// The transaction that last altered it.
    pub altered_by: u32,
}

/// Which differences a column's collation overlooks when it tests for equality.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collation {
    Deterministic,
    IgnoresCase,
    /// Accents, punctuation or leading zeros too.
    IgnoresMore,
}

/// What Postgres logs of an old row. Columns go by name, since a partition numbers them differently.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Identity {
    None,
    Key(Vec<String>),
    Full,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UniqueKey {
    pub name: String,
    pub primary: bool,
    /// With the columns that its expressions read.
    pub columns: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub target: Oid,
    pub target_columns: Vec<String>,
}

/// A foreign key of any table or partition in the database. A partition counts as its root.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CatalogReference {
    pub table: Oid,
    pub key: ForeignKey,
    /// The constraint, if Postgres has checked it for all of the table's rows.
    pub enforced_by: Option<Oid>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leaf {
    pub oid: Oid,
    pub name: TableName,
    /// Changes when the table is truncated or rewritten.
    pub file: Oid,
    /// The transactions that attached it and the partitions above it, from the root down.
    pub attached_by: Vec<u32>,
    /// Whether it has been a partition of its root since the statement that created it.
    pub is_born_attached: bool,
    pub identity: Identity,
    pub renumbering: Renumbering,
}

/// A partition for as long as it stays attached: its OID and [`Leaf::attached_by`].
pub type Attachment = (Oid, Vec<u32>);

/// The root's number and the partition's own, of each column for which they differ.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renumbering(Vec<(ColumnNumber, ColumnNumber)>);

impl Renumbering {
    /// Takes the numbers of the same columns, in the same order.
    pub fn between(root: Vec<ColumnNumber>, partition: Vec<ColumnNumber>) -> Self {
        let mut pairs: Vec<_> = root.into_iter().zip(partition).filter(|(root, own)| root != own).collect();
        pairs.sort_unstable();
        Self(pairs)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The partition's number for a live column of the root.
    pub fn apply(&self, number: ColumnNumber) -> ColumnNumber {
        self.0.binary_search_by_key(&number, |pair| pair.0).map_or(number, |index| self.0[index].1)
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&TableColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn column_numbered(&self, number: ColumnNumber) -> Option<&TableColumn> {
        self.columns.binary_search_by_key(&number, |it| it.number).ok().map(|index| &self.columns[index])
    }

    /// A select list of the columns that the connected role may read.
    pub fn readable_columns(&self) -> String {
        let readable = self.columns.iter().filter(|column| column.readable);
        readable.map(|column| quote_identifier(&column.name)).collect::<Vec<_>>().join(", ")
    }

    /// Its own name, then those of the tables that it inherits from.
    pub fn lineage(&self) -> impl Iterator<Item = &TableName> {
        std::iter::once(&self.name).chain(&self.ancestors)
    }

    /// Whether Postgres cannot say which row each of its updates and deletes is for, so that only inserts are streamed.
    pub fn is_insert_only(&self) -> bool {
        self.identity == Identity::None || self.unfit_leaf().is_some() || self.virtual_in_identity().is_some()
    }

    /// A leaf that logs too little of an old row to find it in the whole table. A key of its own may repeat in another.
    pub fn unfit_leaf(&self) -> Option<&Leaf> {
        let is_fit = |leaf: &Leaf| match &leaf.identity {
            Identity::None => false,
            Identity::Key(own) => {
                own.len() == self.key().len() && own.iter().all(|it| self.key().contains(it))
            }
            Identity::Full => true,
        };
        self.leaves.iter().find(|leaf| !is_fit(leaf) && !self.partitions_without_wal.contains(&leaf.name))
    }

    /// A column that no publication can have, and that its replica identity has, or would have as `FULL`.
    pub fn virtual_in_identity(&self) -> Option<&TableColumn> {
        let column = self.columns.iter().find(|column| column.is_virtual)?;
        let is_keyed = matches!(self.identity, Identity::Key(_));
        (!is_keyed || self.leaves.iter().any(|leaf| leaf.identity == Identity::Full)).then_some(column)
    }

    /// The columns that tell its rows apart for a reader of its changes.
    pub fn key(&self) -> &[String] {
        match &self.identity {
            Identity::Key(columns) => columns,
            _ => self.unique_keys.iter().find(|key| key.primary).map_or(&[], |key| &key.columns),
        }
    }
}

impl Identity {
    pub fn includes(&self, column: &str) -> bool {
        match self {
            Self::None => false,
            Self::Key(columns) => columns.iter().any(|name| name == column),
            Self::Full => true,
        }
    }
}
