//! Finds the tables of sessions and tokens. The replica gets none of their rows, so that none lets anyone in.

use walmask_core::event::Table;

use crate::discover::category::Category;
use crate::discover::joins::References;
use crate::discover::names::{self, Entity, Hint};

/// The last word of such a table's name.
const GRANTS: &[&str] =
    &["session", "token", "reset", "grant", "nonce", "otp", "apikey", "accesstoken", "refreshtoken"];
/// Or its last two words.
const KINDS_OF_KEY: &[&str] = &["api", "access", "auth", "recovery", "backup", "authorization"];
/// Words that are in the columns of a login's session, and not in those of a course's.
const SIGNS: &[&str] = &["expire", "expires", "expiry", "expiration", "payload", "data", "sess", "ip", "key"];

/// Parallel to the tables. A table keeps its rows, with masked secrets, if the rows of another refer to them.
pub fn emptied(tables: &[Table]) -> Vec<bool> {
    let references = References::new(tables);
    let mut emptied: Vec<_> = tables.iter().map(holds_grants).collect();
    let mut pending: Vec<_> = (0..tables.len()).filter(|&index| !emptied[index]).collect();
    while let Some(index) = pending.pop() {
        let table = &tables[index];
        let declared = table.foreign_keys.iter().filter_map(|key| references.by_oid(key.target));
        let named = table.columns.iter().filter_map(|column| references.target(table, column));
        pending.extend(declared.chain(named).filter(|&target| std::mem::take(&mut emptied[target])));
    }
    emptied
}

fn holds_grants(table: &Table) -> bool {
    let words = names::split(&table.name.name);
    let words: Vec<_> = words.iter().map(|word| word.trim_end_matches('s')).collect();
    let is_named = match words[..] {
        [.., kind, "key" | "code"] => KINDS_OF_KEY.iter().any(|it| it.trim_end_matches('s') == kind),
        [.., last] => GRANTS.contains(&last),
        [] => false,
    };
    let is_sign = |name: &str| {
        matches!(
            names::hint(name, Entity::Unknown),
            Hint::Sure(Category::Secret) | Hint::Unsure(Category::Secret)
        ) || names::split(name).iter().any(|word| SIGNS.contains(&word.as_str()))
    };
    is_named && table.columns.iter().any(|column| is_sign(&column.name))
}
