//! The relations that only `copy` reads, and where a view has its rows from.

use super::{ColumnNumber, Oid, TableName};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RelationKind {
    #[default]
    Table,
    View,
    MaterializedView,
    ForeignTable,
}

impl RelationKind {
    /// Whether its rows lie in this database's pages, and so have a `ctid` and an `xmin`.
    pub fn is_stored(self) -> bool {
        matches!(self, Self::Table | Self::MaterializedView)
    }

    /// With its article.
    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "a table",
            Self::View => "a view",
            Self::MaterializedView => "a materialized view",
            Self::ForeignTable => "a foreign table",
        }
    }
}

/// What a view or a materialized view is made of, through any depth of views. It is empty for other relations.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Derivation {
    pub bases: Vec<BaseRelation>,
    pub origins: Vec<ColumnOrigin>,
    /// The columns that may hold anything, since they come from a system catalog, or a function that may run queries.
    pub opaque: Vec<ColumnNumber>,
}

/// A relation that a view reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaseRelation {
    pub oid: Oid,
    pub name: TableName,
    /// Its own OID, unless it is a partition.
    pub root: Oid,
    /// `None` if only a refresh of a materialized view reads it.
    pub access: Option<BaseAccess>,
}

/// How a query on a view reads one of its base relations.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaseAccess {
    /// The view's owner, or under `security_invoker` the connected role.
    pub role: String,
    pub readable: bool,
    /// Whether row-level security applies to that role.
    pub row_security: bool,
    pub populated: bool,
    /// With those of its partitions and heirs. One changes when it is truncated or rewritten.
    pub files: Vec<Oid>,
}

/// A column of a base relation that goes into the values of a view's column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnOrigin {
    /// The view's.
    pub column: ColumnNumber,
    /// The [`BaseRelation::root`].
    pub base: Oid,
    pub base_column: String,
    /// Whether its values come through unchanged.
    pub is_direct: bool,
}

impl Derivation {
    pub fn origins_of(&self, column: ColumnNumber) -> impl Iterator<Item = &ColumnOrigin> {
        self.origins.iter().filter(move |origin| origin.column == column)
    }
}
