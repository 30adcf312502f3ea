//! Finds the joins that no foreign key declares, by names and by values that two samples share.

use std::collections::{BTreeMap, HashMap};

use walmask_core::event::{Oid, Table, TableColumn};
use walmask_sdk::Kind;

use super::content::{Form, Tally};
use super::evidence::TableEvidence;
use super::names::{self, Entity, Hint};

/// The index of a table, and that of a column in it.
pub type ColumnId = (usize, usize);

/// Finds the table that a column refers to.
pub struct References<'a> {
    by_oid: HashMap<Oid, usize>,
    /// By each singular that a table's name may have.
    by_name: HashMap<String, Vec<usize>>,
    tables: &'a [Table],
}

impl<'a> References<'a> {
    pub fn new(tables: &'a [Table]) -> Self {
        let (mut by_oid, mut by_name) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (index, table) in tables.iter().enumerate() {
            by_oid
                .extend(table.leaves.iter().map(|leaf| leaf.oid).chain([table.oid]).map(|oid| (oid, index)));
            let name = letters(&table.name.name);
            for (plural, singular) in [("", ""), ("s", ""), ("es", ""), ("ies", "y"), ("people", "person")] {
                if let Some(stem) = name.strip_suffix(plural) {
                    by_name.entry(format!("{stem}{singular}")).or_default().push(index);
                }
            }
        }
        Self { by_oid, by_name, tables }
    }

    pub fn by_oid(&self, oid: Oid) -> Option<usize> {
        self.by_oid.get(&oid).copied()
    }

    pub fn target(&self, table: &Table, column: &TableColumn) -> Option<usize> {
        match table.foreign_keys.iter().find(|key| key.columns.contains(&column.name)) {
            Some(key) => self.by_oid(key.target),
            None => self.named(table, column),
        }
    }

    /// `plans` for `plan_id` and `billing_plan_id`, in the column's own schema if that has one.
    fn named(&self, table: &Table, column: &TableColumn) -> Option<usize> {
        let is_uuid = column.data_type.kind() == Kind::Uuid;
        let words = names::referent(&column.name).or_else(|| is_uuid.then(|| names::split(&column.name)))?;
        let name =
            (0..words.len()).map(|start| words[start..].concat()).find(|it| self.by_name.contains_key(it))?;
        self.called(&name, table)
    }

    /// The table of this name or its plural, whatever the letter case and separators, as seen from `table`.
    pub fn called(&self, name: &str, table: &Table) -> Option<usize> {
        let found = self.by_name.get(&letters(name))?;
        let nearby = found.iter().find(|&&index| self.tables[index].name.schema == table.name.schema);
        nearby.or(found.first().filter(|_| found.len() == 1)).copied()
    }
}

fn letters(name: &str) -> String {
    name.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

/// Whether it tells the table's rows apart by itself.
pub fn is_unique(table: &Table, column: &TableColumn) -> bool {
    table.unique_keys.iter().any(|key| key.columns == std::slice::from_ref(&column.name))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KeyType {
    Text,
    Uuid,
    Integer,
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    id: ColumnId,
    table: &'a Table,
    column: &'a TableColumn,
    key_type: KeyType,
    tally: &'a Tally,
}

/// Pairs of columns that evidently join, by what shows it.
pub struct Undeclared {
    /// A column, and the key of the table that it is named for.
    pub by_table_name: Vec<[ColumnId; 2]>,
    pub by_same_name: Vec<[ColumnId; 2]>,
    /// A column, and the key or id that has its values.
    pub by_shared_values: Vec<[ColumnId; 2]>,
}

impl Undeclared {
    pub fn all(self) -> impl Iterator<Item = [ColumnId; 2]> {
        [self.by_table_name, self.by_same_name, self.by_shared_values].into_iter().flatten()
    }
}

pub fn undeclared(tables: &[Table], samples: &[TableEvidence], references: &References<'_>) -> Undeclared {
    let of_table = |(index, (table, seen))| candidates(index, table, seen);
    let candidates: Vec<_> = tables.iter().zip(samples).enumerate().map(of_table).collect();
    let all: Vec<_> = candidates.iter().flatten().copied().collect();
    let to_named_table = all.iter().filter_map(|from| {
        let target = references.named(from.table, from.column)?;
        // `accounts.provider_account_id` is this account's id elsewhere, and not that of another row.
        let is_own = target == from.id.0
            && matches!(names::hint(&from.column.name, Entity::People), Hint::Sure(_) | Hint::Unsure(_));
        Some([from.id, key_for(from, &candidates[target]).filter(|_| !is_own)?.id])
    });
    let apart = |pairs: Vec<[ColumnId; 2]>| pairs.into_iter().filter(|[one, other]| one != other).collect();
    Undeclared {
        by_table_name: apart(to_named_table.collect()),
        by_same_name: apart(by_same_name(&all)),
        by_shared_values: apart(by_shared_values(&all)),
    }
}

fn candidates<'a>(index: usize, table: &'a Table, seen: &'a TableEvidence) -> Vec<Candidate<'a>> {
    let candidate = |(position, column): (usize, &'a TableColumn)| {
        let key_type = match column.data_type.kind() {
            Kind::Text => KeyType::Text,
            Kind::Uuid => KeyType::Uuid,
            kind if kind.is_integer() => KeyType::Integer,
            _ => return None,
        };
        Some(Candidate {
            id: (index, position),
            table,
            column,
            key_type,
            tally: &seen.columns[position].values.tally,
        })
    };
    table.columns.iter().enumerate().filter_map(candidate).collect()
}

/// The key of the table that `from` is named for: `code` for `plan_code`, and for `plan_id` whichever is its id.
fn key_for<'a>(from: &Candidate<'_>, columns: &'a [Candidate<'a>]) -> Option<&'a Candidate<'a>> {
    if from.table.foreign_keys.iter().any(|key| key.columns.contains(&from.column.name)) {
        return None;
    }
    let name = letters(&from.column.name);
    let keys: Vec<_> = columns.iter().filter(|it| is_unique(it.table, it.column)).collect();
    let namesake = keys.iter().find(|key| name.ends_with(&letters(&key.column.name)));
    let primary = || keys.iter().find(|key| key.table.key().contains(&key.column.name));
    let only = || keys.first().filter(|_| keys.len() == 1);
    let is_id = name.contains("id") || from.key_type == KeyType::Uuid;
    let key = namesake.or_else(|| primary().or_else(only).filter(|_| is_id))?;
    let fits = match (from.key_type, key.key_type) {
        (KeyType::Text, KeyType::Uuid) => from.tally.values == 0 || from.tally.all(&[Form::Uuid]),
        (KeyType::Text, KeyType::Integer) => from.tally.all(&[Form::Number, Form::LongNumber]),
        (own, other) => own == other,
    };
    fits.then_some(*key)
}

/// `session_id` wherever it is, and `username` if one table has it as a key. `id` and `external_id` say too little.
fn by_same_name(all: &[Candidate<'_>]) -> Vec<[ColumnId; 2]> {
    let mut namesakes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for it in all {
        let name = letters(&it.column.name);
        // One table may keep as text what another keeps as a UUID.
        if it.key_type == KeyType::Text && it.tally.all(&[Form::Uuid]) {
            namesakes.entry((name.clone(), KeyType::Uuid)).or_default().push(it);
        }
        namesakes.entry((name, it.key_type)).or_default().push(it);
    }
    let joins = |columns: &&Vec<&Candidate<'_>>| {
        let name = &columns[0].column.name;
        let has_key = columns.iter().any(|it| is_unique(it.table, it.column));
        let referent = names::referent(name).and_then(|mut words| words.pop());
        let names_a_noun = referent.is_some_and(|noun| {
            Entity::of(&noun) != Entity::Unknown || has_key && !names::is_known_word(&noun)
        });
        names_a_noun
            || has_key && matches!(names::hint(name, Entity::Unknown), Hint::Sure(it) if it.identifies())
    };
    let pairs = namesakes.values().filter(joins).flat_map(|columns| columns.windows(2));
    pairs.map(|pair| [pair[0].id, pair[1].id]).collect()
}

fn by_shared_values(all: &[Candidate<'_>]) -> Vec<[ColumnId; 2]> {
    // Any two serial numbers overlap.
    let telling = || {
        all.iter()
            .filter(|it| it.key_type != KeyType::Integer && !it.tally.many(&[Form::Number, Form::Prose]))
    };
    let keys = telling().filter(|it| is_unique(it.table, it.column));
    let ids = telling().filter(|it| names::referent(&it.column.name).is_some());
    // A value belongs to the first key that has it. Other keys that have it join that one.
    let mut holders = HashMap::new();
    for holder in keys.chain(ids) {
        holder.tally.digests.iter().for_each(|digest| _ = holders.entry(*digest).or_insert(holder));
    }
    let mut pairs = Vec::new();
    for column in telling() {
        let mut shared = BTreeMap::new();
        for holder in column.tally.digests.iter().filter_map(|digest| holders.get(digest)) {
            shared.entry(holder.id).or_insert((holder, 0)).1 += 1;
        }
        // Samples of large tables share few values, but two columns do not share a random one by chance.
        let is_unmistakable = column.tally.all(&[Form::Uuid, Form::Random])
            || column.tally.dominant().is_some_and(|(category, _)| category.identifies());
        let joined = shared.into_values().filter(|(holder, count)| {
            is_unmistakable
                || *count > 1
                    && column.tally.is_mostly_in(holder.tally)
                    && is_unique(holder.table, holder.column)
        });
        pairs.extend(joined.map(|(holder, _)| [column.id, holder.id]));
    }
    pairs
}
