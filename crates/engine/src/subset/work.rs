//! The queue of rows that must be read from the source, since they may have entered the subset.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use walmask_core::event::{Lsn, Oid};
use walmask_postgres::source::key_order::Key;

use super::entries::{Generation, WORK};
use super::members::Members;
use super::store::{Stored, Transaction, damaged};

#[derive(Serialize, Deserialize)]
struct Item {
    generation: Generation,
    link: Option<usize>,
    values: Key,
}

/// Items that one statement can read for.
#[derive(Clone)]
pub struct Task {
    pub table: Oid,
    pub(super) generation: Generation,
    /// The rows that refer to `values` through this link, or without one, the rows whose keys they are.
    pub link: Option<usize>,
    pub values: Vec<Key>,
    /// The commit that called for its oldest item. The work that it leads to counts as that old.
    pub since: Lsn,
    /// The last key that it has read.
    pub after: Option<Key>,
    /// How many statements have read for it.
    pub pages: u32,
    /// Whether its rows lie so close together that they are best found along the key's index.
    pub is_dense: bool,
    items: Vec<Vec<u8>>,
}

impl Task {
    pub fn after(self, after: Option<Key>) -> Self {
        Self { after, pages: self.pages + 1, ..self }
    }
}

fn since(key: &[u8]) -> Stored<Lsn> {
    Ok(Lsn(u64::from_be_bytes(*key[1..].first_chunk().ok_or_else(damaged)?)))
}

impl Members {
    pub(super) fn add_work(
        &mut self,
        store: &mut Transaction<'_>,
        (generation, link): (Generation, Option<usize>),
        values: Key,
        since: Lsn,
    ) -> Stored<()> {
        let parts = [since.0, store.version, store.writes() as u64].map(u64::to_be_bytes);
        let item = self.digester.secrets.seal(&Item { generation, link, values })?;
        self.oldest_work = Some(self.oldest_work.map_or(since, |oldest| oldest.min(since)));
        store.put(&[&[WORK], parts.as_flattened()].concat(), &item)
    }

    pub(super) fn find_oldest_work(&mut self, store: &Transaction<'_>) -> Stored<()> {
        self.oldest_work = store.list(&[WORK], 1)?.first().map(|(key, _)| since(key)).transpose()?;
        Ok(())
    }

    /// The oldest `most` items, with no more than `most_keys` in a task that reads by key. They stay until it is done.
    pub fn next_tasks(
        &mut self,
        store: &mut Transaction<'_>,
        most: usize,
        most_keys: usize,
    ) -> Stored<Vec<Task>> {
        let mut tasks = BTreeMap::<_, Vec<Task>>::new();
        for (key, sealed) in store.list(&[WORK], most)? {
            let item = self.digester.secrets.open::<Item>(sealed);
            let Some((table, item)) =
                item.and_then(|it| Some((self.tables.of_generation(it.generation)?.oid, it)))
            else {
                // Its table is to be scanned anyway.
                store.remove(&key)?;
                continue;
            };
            let Item { generation, link, values } = item;
            let own = tasks.entry((self.tables.subset.place(table), link)).or_default();
            match own.last_mut().filter(|task| link.is_some() || task.values.len() < most_keys) {
                Some(task) => {
                    task.values.push(values);
                    task.items.push(key);
                }
                None => {
                    let since = since(&key)?;
                    own.push(Task {
                        table,
                        generation,
                        link,
                        values: vec![values],
                        since,
                        after: None,
                        pages: 0,
                        is_dense: false,
                        items: vec![key],
                    });
                }
            }
        }
        self.find_oldest_work(store)?;
        Ok(tasks.into_values().flatten().collect())
    }

    pub fn is_wanted(&self, task: &Task) -> bool {
        self.tables.of_generation(task.generation).is_some()
    }

    pub fn finish_task(&mut self, store: &mut Transaction<'_>, task: &Task) -> Stored<()> {
        task.items.iter().try_for_each(|item| store.remove(item).map(drop))?;
        self.find_oldest_work(store)
    }
}
