//! The schema that a table needs under a registry's subject, given the versions that are there. No I/O.
//!
//! The subject is the only memory of which column has which field, so nothing here depends on the state directory.

mod avro;
mod bare_key;
mod change;
mod column_note;
mod identifier;
mod json_schema;
mod lineage;
mod naming;
mod proto_file;
mod protobuf;
#[cfg(test)]
mod tests;
mod version;

pub use change::{ChangeKind, ColumnChange};
use column_note::{ColumnNote, Entry};
use lineage::{Column, Trail};
use naming::{Names, Naming};
use version::Version;
use walmask_core::event::{Oid, Relation};

use super::connect::{Schema, Serializer, Serializers};
use super::options::Encoding;

/// A version as the registry has it.
pub struct Stored {
    pub id: u32,
    pub text: String,
}

/// What to send under one subject.
pub struct Proposal {
    pub text: String,
    /// If the subject has this text already.
    pub id: Option<u32>,
    pub serializer: Serializer,
    /// A version that fits the data, though its note or its enums' labels are out of date.
    pub stand_in: Option<(u32, Serializer)>,
    /// Since the latest version.
    pub changes: Vec<ColumnChange>,
    /// Each column whose name was a former column's, with the field that it newly gets instead.
    pub displaced: Vec<(String, String)>,
}

pub struct Proposals {
    /// `None` for a table with no key, or with keys in a format of their own.
    pub key: Option<Proposal>,
    pub value: Proposal,
    /// Whether the value's subject has a version of this table, and not only those of others.
    pub knows_table: bool,
}

/// `plain` are the table's serializers for a new topic. The versions come in the order of their registration.
pub fn propose(relation: &Relation, plain: &Serializers, keys: &[Stored], values: &[Stored]) -> Proposals {
    let place = |index: usize| Some((relation.oid, relation.fields.get(index)?.source.number?));
    let columns = plain.value.schema().row().iter().enumerate().map(|(index, member)| Column {
        names: vec![member.name.clone()],
        place: place(index),
        number: member.number,
    });
    let value = Subject::new(&plain.value, columns.collect(), Some(relation.oid), values);
    let (proposal, trails) = value.propose();

    let key = plain.key.as_ref().map(|key| {
        if let ([], [field]) = (key.schema().row(), &plain.key_fields[..]) {
            return bare_key::propose(key, &relation.fields[*field].name, keys);
        }
        let columns = key.schema().row().iter().zip(&plain.key_fields).map(|(member, &field)| {
            let former = trails[field].iter().map(|sighting| sighting.column.clone());
            let mut names: Vec<_> = [member.name.clone()].into_iter().chain(former).collect();
            names.dedup();
            Column { names, place: None, number: member.number }
        });
        Subject::new(key, columns.collect(), None, keys).propose().0
    });
    Proposals { key, value: proposal, knows_table: value.is_own }
}

struct Subject<'a> {
    plain: &'a Serializer,
    columns: Vec<Column>,
    /// For a value's note. A key has none: its schema's id is part of its bytes, which must not change.
    table: Option<Oid>,
    /// The latest first.
    versions: Vec<(&'a Stored, Version)>,
    /// Whether the versions are this table's.
    is_own: bool,
}

/// A schema that has been written, and read again to be compared.
struct Draft {
    schema: Schema,
    text: String,
    /// Its fields are in the order of the columns.
    version: Version,
}

impl<'a> Subject<'a> {
    fn new(plain: &'a Serializer, columns: Vec<Column>, table: Option<Oid>, stored: &'a [Stored]) -> Self {
        // The registry will refuse to put a new version after one of another kind.
        let versions = stored.iter().rev().filter_map(|it| Some((it, read(plain.encoding(), &it.text)?)));
        let mut versions: Vec<_> = versions.collect();
        let namespace = identifier::qualified(plain.schema()).0;
        let is_own = versions.iter().any(|(_, version)| version.namespace == namespace);
        versions.retain(|(_, version)| !is_own || version.namespace == namespace);
        Self { plain, columns, table, versions, is_own }
    }

    fn propose(&self) -> (Proposal, Vec<Trail>) {
        let versions: Vec<_> = self.versions.iter().map(|(_, version)| version).collect();
        let mut trails = lineage::trace(&self.columns, &versions);
        let mut stand_in = None;
        // Changes that are sent again after a crash may need an older version.
        for (age, (stored, version)) in self.versions.iter().enumerate().filter(|_| self.is_own) {
            let Some(draft) = self.fit_to(age, &trails) else { continue };
            let serializer = self.plain.with_schema(draft.schema);
            if self.table.is_none() || version.describes_the_same(&draft.version) {
                let (changes, displaced) = <_>::default();
                let (text, id) = (stored.text.clone(), Some(stored.id));
                return (Proposal { text, id, serializer, stand_in: None, changes, displaced }, trails);
            }
            stand_in.get_or_insert((stored.id, serializer));
        }

        let draft = self.next_version(&trails, &versions);
        for (trail, field) in trails.iter_mut().zip(&draft.version.fields) {
            if trail.first().is_some_and(|it| {
                !it.is_certain && versions[it.age].fields[it.field].signature != field.signature
            }) {
                trail.clear();
            }
        }
        let draft = self.next_version(&trails, &versions);
        let changes =
            versions.first().map(|latest| change::changes(&self.columns, &trails, &draft.version, latest));
        let proposal = Proposal {
            displaced: self.displaced(&draft, &trails, &versions),
            text: draft.text,
            id: None,
            serializer: self.plain.with_schema(draft.schema),
            stand_in,
            changes: changes.unwrap_or_default(),
        };
        (proposal, trails)
    }

    /// The table's schema with that version's names, numbers and forms, if the two then lay out data alike.
    fn fit_to(&self, age: usize, trails: &[Trail]) -> Option<Draft> {
        let version = &self.versions[age].1;
        // In a value, proto3 cannot tell NULL from zero.
        if self.table.is_some() && version.proto_file().is_some_and(|file| file.is_proto3) {
            return None;
        }
        let namings = self.columns.iter().zip(trails).map(|(column, trail)| {
            let sighting = trail.iter().find(|it| it.age == age && it.column == column.names[0])?;
            let field = &version.fields[sighting.field];
            Some(Naming {
                name: field.name.clone(),
                number: field.number.unwrap_or_default(),
                aliases: Vec::new(),
                was_optional: field.is_optional,
            })
        });
        let namings = namings.collect::<Option<Vec<_>>>().filter(|all| all.len() == version.fields.len())?;
        let mut draft =
            Some(self.write(&namings, &[version])).filter(|it| it.version.layout == version.layout)?;
        protobuf::omit_zeros(&mut draft.schema, version);
        Some(draft)
    }

    fn next_version(&self, trails: &[Trail], versions: &[&Version]) -> Draft {
        let names = match (self.plain.encoding(), self.table) {
            (Encoding::JsonSchema, Some(_)) => Names::Columns,
            (Encoding::JsonSchema, None) => Names::Kept,
            _ => Names::Identifiers,
        };
        self.write(&naming::assign(&self.columns, trails, versions, names), versions)
    }

    fn write(&self, namings: &[Naming], versions: &[&Version]) -> Draft {
        let mut schema = self.plain.schema().clone();
        for row in schema.rows_mut() {
            for (member, naming) in row.iter_mut().zip(namings) {
                (member.name, member.number) = (naming.name.clone(), naming.number);
                if naming.was_optional && self.table.is_some() && !member.schema.optional {
                    (member.schema.optional, member.schema.default) = (true, None);
                }
            }
        }
        let entries = self.columns.iter().zip(namings).map(|(column, naming)| Entry {
            field: naming.name.clone(),
            attnum: column.place.map(|(_, attnum)| attnum),
            column: column.names[0].clone(),
        });
        let note = self.table.map(|table| ColumnNote { table, entries: entries.collect() }.to_string());
        let text = match self.plain.encoding() {
            Encoding::Avro => avro::write(&schema, namings, note.as_deref()),
            Encoding::Protobuf => protobuf::write(&mut schema, versions, note.as_deref()),
            _ => json_schema::write(&mut schema, versions.first().copied(), note.as_deref()),
        };
        let version = read(self.plain.encoding(), &text).unwrap_or_default();
        Draft { schema, text, version }
    }

    fn displaced(&self, draft: &Draft, trails: &[Trail], versions: &[&Version]) -> Vec<(String, String)> {
        let named = self.columns.iter().zip(trails).zip(draft.schema.row());
        let displaced = named.filter_map(|((column, trail), member)| {
            let (name, wanted) = (&column.names[0], identifier::identifier(&column.names[0]));
            let is_settled = trail.first().is_some_and(|it| it.column == *name);
            let was_taken = versions.iter().any(|version| version.holder_of(&wanted).is_some());
            (!is_settled && was_taken && member.name != wanted && member.name != *name)
                .then(|| (name.clone(), member.name.clone()))
        });
        displaced.collect()
    }
}

fn read(encoding: Encoding, text: &str) -> Option<Version> {
    match encoding {
        Encoding::Avro => avro::read(text),
        Encoding::Protobuf => protobuf::read(text),
        _ => json_schema::read(text),
    }
}
