//! What the stream shows of a table and the catalog no longer does. A migration that is done and undone between two
//! looks at the catalog leaves its trace only in the changes that were made meanwhile. No I/O.

use walmask_core::event::array::{self, Token};
use walmask_core::event::{Batch, Change, Field, Oid, Origin, Table, display_identifier};
use walmask_core::policy::StaleScope;
use walmask_mask::Masker;
use walmask_postgres::source::Visibility;
use walmask_sdk::Kind;

/// Why a change's rows will differ from the source's, and in which sinks.
pub type Finding = (String, StaleScope);

fn leaving(masker: &Masker) -> impl Iterator<Item = (usize, &Field)> {
    masker.input.fields.iter().enumerate().filter(|(place, _)| masker.plan.fates[*place].leaves())
}

/// For a change whose columns have other names or types than the table's.
pub fn of_shape(masker: &Masker, table: &Table) -> impl Iterator<Item = Finding> {
    // A column that the change lacks may be in it all the same, under the name of one that was dropped.
    let last_number = masker.input.fields.iter().filter_map(|field| field.source.number).max();
    let lacks_one = table.columns.iter().any(|it| !it.generated && Some(it.number) > last_number);
    leaving(masker).filter_map(move |(_, field)| {
        let column = field.source.number.map(|number| table.column_numbered(number));
        let (what, scope) = match column {
            None => ("may have been another column", StaleScope::All),
            Some(None) if lacks_one => ("may have been another column", StaleScope::All),
            Some(None) if table.column(&field.name).is_some() => ("was another column", StaleScope::All),
            Some(Some(now)) if !now.data_type.prints_like(&field.data_type) => {
                ("had another type", StaleScope::All)
            }
            Some(Some(now)) if now.name != field.name => ("was renamed", StaleScope::Events),
            _ => return None,
        };
        Some((format!("column {} {what}", display_identifier(&field.name)), scope))
    })
}

/// For a change to a partition that has since left the table, if only for a while. `seen` is what the catalog saw.
pub fn of_partition(table: &Table, (leaf, transaction): (Oid, u32), seen: &Visibility) -> Option<Finding> {
    let Some(leaf) = table.leaves.iter().find(|it| it.oid == leaf) else {
        return Some(("a partition was detached or dropped".to_owned(), StaleScope::Mirrors));
    };
    (!leaf.is_born_attached && leaf.attached_by.iter().any(|&it| is_later(it, transaction, seen)))
        .then(|| (format!("partition {} was detached and attached again", leaf.name), StaleScope::All))
}

/// Ids wrap around, so one that is very old may seem later, but not also seen.
pub fn is_later(id: u32, than: u32, seen: &Visibility) -> bool {
    id.wrapping_sub(than) as i32 > 0 && seen.sees(id)
}

/// For the last change with an enum label that the catalog lacks, or has had only since then. Unless the catalog is
/// older than the change, that label was renamed.
pub fn of_labels(
    masker: &Masker,
    batch: &Batch,
    table: &Table,
    seen: &Visibility,
) -> Option<(Finding, Origin)> {
    let enums = leaving(masker).filter(|(_, field)| field.data_type.kind() == Kind::Enum);
    let findings = enums.filter_map(|(place, field)| {
        let now = table.column_numbered(field.source.number?)?;
        let has_unknown = |change: &&Change| {
            let is_unknown = |label: &str| {
                let mut labels = now.data_type.scalar.labels.iter().zip(&now.type_parts);
                let named_by = labels.find(|(known, _)| *known == label).map(|(_, (_, named_by))| *named_by);
                named_by.is_none_or(|it| is_later(it, change.origin.transaction.unwrap_or(it), seen))
            };
            let value = change.new.and_then(|image| batch.columns[place].get(image as usize).text());
            let Some((value, delimiter)) = value.zip(field.data_type.array_delimiter) else {
                return value.is_some_and(is_unknown);
            };
            let mut has_unknown = false;
            let _ = array::scan(value, delimiter, |token| {
                has_unknown |= matches!(token, Token::Element(label) if is_unknown(&label));
            });
            has_unknown
        };
        let origin = batch.changes.iter().rfind(has_unknown)?.origin;
        let reason = format!("a label of column {} was renamed", display_identifier(&field.name));
        Some(((reason, StaleScope::All), origin))
    });
    findings.max_by_key(|(_, origin)| origin.position)
}
