//! Builds a catalog from a short notation: `orders: id int4 key, note varchar(20) not-null, +identity full`.
//!
//! A table's name is in `public` unless it has a schema. Its items are separated by `, ` or by lines.
//!
//! | Item | Meaning |
//! |---|---|
//! | `NAME TYPE ATTRIBUTE...` | A column. Types go by their names in `pg_type`, with `(N)` for a length and `[]` for an array. |
//! | `-` | A dropped column. Columns are numbered by their place, so another name in a place is a rename. |
//! | `+identity full`, `+identity none`, `+identity COLUMN` | The replica identity, if it is not the primary key. |
//! | `+inherits NAME` | Its parent, whose columns it must list too. |
//! | `+unowned` | The role does not own it. |
//! | `+partition NAME [full]` | A partition, whose identity is the primary key unless it is `full`. |
//! | `+unlogged`, `+unreadable` | The table is unlogged, or the role may not select from it. |
//!
//! The attributes are `key`, `unique`, `not-null`, `generated`, `backfilled` (it was added with a default) and
//! `->TABLE.COLUMN`. Constraints get the names that Postgres would give them.

use walmask_core::event::{
    Collation, ColumnNumber, DataType, ForeignKey, Identity, Leaf, MissingValue, Oid, Table, TableColumn,
    TableName, UniqueKey,
};
use walmask_core::policy::Selection;
use walmask_postgres::catalog::Listed;
use walmask_postgres::source::CatalogSnapshot;

use super::syntax::first_word;

const TOASTABLE_TYPES: [&str; 4] = ["text", "varchar", "bpchar", "jsonb"];
const OTHER_TYPES: [&str; 7] = ["bool", "date", "int2", "int4", "int8", "name", "numeric"];
/// The OIDs between those of two tables are for partitions.
const OID_STEP: Oid = 100;

#[derive(Default)]
pub struct Catalog {
    /// Each table's OID, name and items.
    tables: Vec<(Oid, TableName, String)>,
    last_oid: Oid,
}

fn table_name(text: &str) -> TableName {
    let (schema, name) = text.split_once('.').unwrap_or(("public", text));
    TableName { schema: schema.to_owned(), name: name.to_owned() }
}

impl Catalog {
    /// A table that exists keeps its OID.
    pub fn define(&mut self, text: &str) -> Result<(), String> {
        let (name, items) = text.split_once(':').ok_or("write NAME: COLUMNS")?;
        match self.position(name) {
            Ok(index) => self.tables[index].2 = items.to_owned(),
            Err(_) => {
                self.last_oid += OID_STEP;
                self.tables.push((self.last_oid, table_name(name), items.to_owned()));
            }
        }
        Ok(())
    }

    pub fn rename(&mut self, (old, new): (&str, &str)) -> Result<(), String> {
        self.position(old).map(|index| self.tables[index].1 = table_name(new))
    }

    pub fn drop_table(&mut self, name: &str) -> Result<(), String> {
        self.position(name).map(|index| drop(self.tables.remove(index)))
    }

    fn position(&self, name: &str) -> Result<usize, String> {
        self.tables
            .iter()
            .position(|(_, it, _)| *it == table_name(name))
            .ok_or(format!("there is no table {name}"))
    }

    /// Lists every table and partition, and describes the selected tables.
    pub fn snapshot(&self, selection: &Selection) -> Result<CatalogSnapshot, String> {
        let tables = self.tables.iter().map(|(oid, name, items)| self.table(*oid, name, items));
        let mut tables = tables.collect::<Result<Vec<_>, _>>()?;
        tables.sort_by(|one, other| one.name.cmp(&other.name));
        let mut listed = Vec::new();
        for table in &tables {
            listed.push(Listed {
                oid: table.oid,
                name: table.name.clone(),
                ancestors: table.ancestors.clone(),
                is_partition: false,
            });
            listed.extend(table.leaves.iter().filter(|_| table.partitioned).map(|leaf| Listed {
                oid: leaf.oid,
                name: leaf.name.clone(),
                ancestors: vec![table.name.clone()],
                is_partition: true,
            }));
        }
        tables.retain(|table| selection.includes(table.lineage()));
        Ok(CatalogSnapshot::of(listed, tables))
    }

    fn table(&self, oid: Oid, name: &TableName, items: &str) -> Result<Table, String> {
        let mut table = Table {
            oid,
            name: name.clone(),
            kind: <_>::default(),
            derivation: <_>::default(),
            populated: true,
            ancestors: Vec::new(),
            partitioned: false,
            logged: true,
            from_extension: false,
            owned: true,
            reachable: true,
            row_security: false,
            columns: Vec::new(),
            dropped_columns: Vec::new(),
            identity: Identity::None,
            unique_keys: Vec::new(),
            foreign_keys: Vec::new(),
            leaves: Vec::new(),
            partitions_without_wal: Vec::new(),
            definition: items
                .bytes()
                .fold(0, |sum: i64, byte| sum.wrapping_mul(31).wrapping_add(byte.into())),
        };
        let items =
            items.lines().flat_map(|line| line.split(", ")).map(str::trim).filter(|it| !it.is_empty());
        let (options, columns): (Vec<_>, Vec<_>) = items.partition(|item| item.starts_with('+'));
        let mut primary_key = Vec::new();
        for (number, column) in (1..).zip(columns) {
            match column {
                "-" => table.dropped_columns.push(number),
                _ => self.add_column(&mut table, number, column, &mut primary_key)?,
            }
        }
        if !primary_key.is_empty() {
            table.identity = Identity::Key(primary_key.clone());
            table.unique_keys.push(UniqueKey {
                name: format!("{}_pkey", name.name),
                primary: true,
                columns: primary_key,
            });
        }

        let by_primary_key = table.identity.clone();
        for option in options {
            match first_word(option) {
                ("+identity", "full") => table.identity = Identity::Full,
                ("+identity", "none") => table.identity = Identity::None,
                ("+identity", column) if table.column(column).is_some() => {
                    table.identity = Identity::Key(vec![column.to_owned()])
                }
                ("+partition", partition) => {
                    let (name, identity) = match first_word(partition) {
                        (name, "") => (name, by_primary_key.clone()),
                        (name, "full") => (name, Identity::Full),
                        _ => return Err(format!("unknown item `{option}`")),
                    };
                    let oid = oid + 1 + table.leaves.len() as Oid;
                    table.leaves.push(Leaf {
                        oid,
                        name: table_name(name),
                        file: oid,
                        attached_by: vec![oid],
                        is_born_attached: true,
                        renumbering: <_>::default(),
                        identity,
                    });
                    table.partitioned = true;
                }
                ("+inherits", parent) => {
                    let (oid, name, items) = &self.tables[self.position(parent)?];
                    table.ancestors.extend(self.table(*oid, name, items)?.lineage().cloned());
                }
                ("+unowned", "") => table.owned = false,
                ("+unlogged", "") => table.logged = false,
                ("+unreadable", "") => table.columns.iter_mut().for_each(|column| column.readable = false),
                _ => return Err(format!("unknown item `{option}`")),
            }
        }
        if !table.partitioned {
            table.leaves.push(Leaf {
                oid,
                name: name.clone(),
                file: oid,
                attached_by: Vec::new(),
                is_born_attached: true,
                renumbering: <_>::default(),
                identity: table.identity.clone(),
            });
        }
        let key = table.key().to_vec();
        for column in &mut table.columns {
            column.key_place = (1..).zip(&key).find(|(_, it)| **it == column.name).map(|(place, _)| place);
        }
        Ok(table)
    }

    fn add_column(
        &self,
        table: &mut Table,
        number: ColumnNumber,
        text: &str,
        primary_key: &mut Vec<String>,
    ) -> Result<(), String> {
        let (name, rest) = first_word(text);
        let (type_name, attributes) = first_word(rest);
        let data_type = data_type(type_name).ok_or(format!("unknown type `{type_name}`"))?;
        let mut column = TableColumn {
            number,
            name: name.to_owned(),
            toastable: data_type.is_array() || TOASTABLE_TYPES.contains(&&*data_type.scalar.name),
            data_type,
            collation: Collation::Deterministic,
            not_null: false,
            key_place: None,
            is_key_deferrable: false,
            is_serial: false,
            generated: false,
            is_virtual: false,
            has_default: false,
            missing: None,
            type_parts: Vec::new(),
            readable: true,
            altered_by: 0,
        };
        for attribute in attributes.split_whitespace() {
            let (prefix, columns) = (format!("{}_{name}", table.name.name), vec![name.to_owned()]);
            match attribute {
                "key" => {
                    column.not_null = true;
                    primary_key.extend(columns);
                }
                "unique" => {
                    table.unique_keys.push(UniqueKey { name: prefix + "_key", primary: false, columns })
                }
                "not-null" => column.not_null = true,
                "generated" => (column.generated, column.has_default) = (true, true),
                "backfilled" => {
                    (column.missing, column.has_default) = (Some(MissingValue("1".to_owned())), true)
                }
                _ => {
                    let (target, target_column) =
                        (attribute.strip_prefix("->").and_then(|it| it.rsplit_once('.')))
                            .ok_or(format!("unknown attribute `{attribute}`"))?;
                    table.foreign_keys.push(ForeignKey {
                        name: prefix + "_fkey",
                        columns,
                        target: self.tables[self.position(target)?].0,
                        target_columns: vec![target_column.to_owned()],
                    });
                }
            }
        }
        table.columns.push(column);
        Ok(())
    }
}

fn data_type(text: &str) -> Option<DataType> {
    let scalar = text.strip_suffix("[]").unwrap_or(text);
    let (name, length) = match scalar.split_once('(') {
        Some((name, length)) => (name, Some(length.strip_suffix(')')?.parse().ok()?)),
        None => (scalar, None),
    };
    let mut data_type = DataType::named(name);
    (data_type.scalar.length, data_type.array_delimiter) = (length, (scalar != text).then_some(b','));
    (TOASTABLE_TYPES.contains(&name) || OTHER_TYPES.contains(&name)).then_some(data_type)
}
