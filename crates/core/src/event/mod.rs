//! Tables, rows, positions and Postgres's text values. No I/O.

pub mod array;
mod audience;
mod batch;
mod column;
pub mod moment;
mod name;
mod number;
mod packed;
mod position;
mod shard;
mod table;
mod view;

pub use audience::Audience;
pub use batch::{Batch, Change, Image, Op, Origin};
pub use column::{Cell, Column, ColumnBuilder};
pub use name::{TableName, display_identifier, quote_identifier};
pub use number::is_json_number;
pub use position::{Lsn, Position};
pub use shard::Shard;
pub use table::{
    Attachment, CatalogReference, Collation, ColumnNumber, DataType, Field, ForeignKey, Identity, Leaf,
    MissingValue, Oid, Provenance, Relation, Renumbering, Table, TableColumn, UniqueKey,
};
pub use view::{BaseAccess, BaseRelation, ColumnOrigin, Derivation, RelationKind};
