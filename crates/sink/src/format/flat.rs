//! Changes as the rows of a plain table, for the formats that have no envelope.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use walmask_core::event::array::{self, Token};
use walmask_core::event::{Cell, Change, Column, DataType, Field, Image, Op, Relation};

use super::json::write_id;
use super::value_type::ValueType;

/// The columns that describe a change.
pub(crate) const ADDED: [&str; 4] = ["__op", "__id", "__unchanged", "__seq"];
/// Follows them in Parquet.
pub(crate) const UNFIT: &str = "__unfit";

/// Masked rows, with a cell for each in every column.
pub(crate) struct Rows<'a> {
    pub relation: Arc<Relation>,
    pub columns: Cow<'a, [Column]>,
    pub count: usize,
}

impl Rows<'_> {
    /// With the [`ADDED`] columns, numbered on from `last_seq`. A row has no room for its old key, so an update that
    /// the key does not find becomes a delete and an insert.
    pub fn of_changes(
        relation: &Relation,
        columns: &[Column],
        changes: &[Change],
        last_seq: &mut u64,
    ) -> Self {
        let key = key_of_changes(relation);
        let mut flat = vec![Column::default(); relation.fields.len() + ADDED.len()];
        let (mut id, mut unchanged) = (Vec::new(), String::new());
        let mut push = |change: &Change, op: Op, image: Option<Image>, id_suffix: &str| {
            unchanged.clear();
            for (index, field) in relation.fields.iter().enumerate() {
                let cell = image.map_or(Cell::Null, |image| columns[index].get(image as usize));
                flat[index].push(cell.text().into());
                if cell.is_absent() && op != Op::Delete {
                    unchanged.push(if unchanged.is_empty() { '{' } else { ',' });
                    array::write(&Token::Element((&field.name).into()), b',', &mut unchanged);
                }
            }
            unchanged.extend((!unchanged.is_empty()).then_some('}'));
            id.clear();
            write_id(change.origin, relation.oid, &mut id);
            id.extend_from_slice(id_suffix.as_bytes());
            *last_seq += 1;
            let mut seq = itoa::Buffer::new();
            let added = [
                Some(op.letter()),
                str::from_utf8(&id).ok(),
                Some(&*unchanged).filter(|it| !it.is_empty()),
                Some(seq.format(*last_seq)),
            ];
            flat[relation.fields.len()..]
                .iter_mut()
                .zip(added)
                .for_each(|(column, it)| column.push(it.into()));
        };
        for change in changes {
            if change.old.zip(change.new).is_some_and(|(old, new)| moves(&key, columns, old, new)) {
                push(change, Op::Delete, change.old, "-delete");
                push(change, Op::Insert, change.new, "");
            } else {
                push(change, change.op, change.new.or(change.old), "");
            }
        }
        let count = flat.last().map_or(0, Column::len);
        let text = DataType::named("text");
        let list = DataType { array_delimiter: Some(b','), ..text.clone() };
        let added = ADDED.into_iter().zip([text.clone(), text, list, DataType::named("int8")]);
        Self { relation: with_added(relation, added), columns: flat.into(), count }
    }

    /// With [`UNFIT`], a JSON object of the values in these columns that their types lack. Those become NULL.
    pub fn with_unfit(self, unfit: impl Iterator<Item = (usize, ValueType)>) -> Self {
        let mut columns = self.columns.into_owned();
        let mut objects = BTreeMap::<usize, BTreeMap<&str, String>>::new();
        for (index, value_type) in unfit {
            let cells = columns[index].view().iter().enumerate().map(|(row, cell)| {
                let Some(text) = cell.filter(|text| value_type.is_unfit(text)) else { return cell.into() };
                objects.entry(row).or_default().insert(&self.relation.fields[index].name, text.to_owned());
                Cell::Null
            });
            columns[index] = cells.collect();
        }
        let mut added = Column::nulls(objects.keys().next().map_or(self.count, |first| *first));
        for row in added.len()..self.count {
            added.push(objects.get(&row).map(|it| serde_json::json!(it).to_string()).as_deref().into());
        }
        columns.push(added);
        let relation = with_added(&self.relation, [(UNFIT, DataType::named("text"))].into_iter());
        Self { relation, columns: columns.into(), count: self.count }
    }
}

/// The fields by which a change finds its row. A deferrable key finds none, since rows may share it for a while.
pub(crate) fn key_of_changes(relation: &Relation) -> Vec<usize> {
    let is_deferrable = relation.fields.iter().any(|field| field.source.is_key_deferrable);
    if is_deferrable && relation.fields.iter().all(|field| field.identity) {
        Vec::new()
    } else {
        relation.key()
    }
}

/// Whether an update takes a row to another key. Without a key, each does.
pub(crate) fn moves(key: &[usize], columns: &[Column], old: Image, new: Image) -> bool {
    let differs = |&field: &usize| {
        let [old, new] = [old, new].map(|image| columns[field].get(image as usize));
        old != new && !old.is_absent() && !new.is_absent()
    };
    key.is_empty() || key.iter().any(differs)
}

fn with_added<'a>(relation: &Relation, added: impl Iterator<Item = (&'a str, DataType)>) -> Arc<Relation> {
    let added = added.map(|(name, data_type)| Field {
        name: name.to_owned(),
        data_type,
        identity: false,
        source: <_>::default(),
        constant: None,
        missing: None,
    });
    let fields = relation.fields.iter().cloned().chain(added).collect();
    Arc::new(Relation { oid: relation.oid, name: relation.name.clone(), fields })
}

pub(crate) fn is_added(field: &Field) -> bool {
    field.source.number.is_none()
        && ADDED.iter().chain([&UNFIT]).any(|name| name.eq_ignore_ascii_case(&field.name))
}
