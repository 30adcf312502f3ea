//! Keeps a checkpoint's tables in a file of their own, so that a commit does not write thousands of them again.
//!
//! The checkpoint names that file, and has only the entries that differ from it. A list is saved under a new name
//! before the checkpoint that names it, and the one that it replaces is removed afterwards.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use walmask_core::checksum::unique_name;
use walmask_core::diagnostic::Result;
use walmask_core::stored::Stored;

use crate::{SinkCheckpoint, TableSync};

/// Up to this many entries stay in the checkpoint.
const FEW_TABLES: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TableList {
    tables: BTreeMap<String, TableSync>,
}

impl Stored for TableList {
    const FORMAT_VERSION: u32 = 1;
}

/// The list that a saved checkpoint names.
#[derive(Clone, Default)]
pub struct SavedList {
    pub name: Option<String>,
    list: TableList,
    /// How many entries the checkpoints since the list have had, together.
    repeated: usize,
}

impl SavedList {
    /// Completes a checkpoint that names this list.
    pub fn join(name: String, list: TableList, checkpoint: &mut SinkCheckpoint) -> Self {
        let differing = std::mem::replace(&mut checkpoint.tables, list.tables.clone());
        checkpoint.tables.extend(differing);
        Self { name: Some(name), list, repeated: 0 }
    }

    /// Gives the part of the checkpoint that must be saved with [`Self::name`]. It has a new list saved first if
    /// many entries differ, or once repeating the few has cost as much as that does.
    pub fn split(
        &mut self,
        checkpoint: &SinkCheckpoint,
        save: impl FnOnce(&str, &TableList) -> Result<()>,
    ) -> Result<SinkCheckpoint> {
        let SinkCheckpoint { epoch, position, tables, cursors, subset } = checkpoint;
        if tables.len() <= FEW_TABLES {
            *self = Self::default();
            return Ok(checkpoint.clone());
        }
        let differing = tables.iter().filter(|(table, sync)| self.list.tables.get(*table) != Some(sync));
        let mut differing: BTreeMap<_, _> =
            differing.map(|(table, sync)| (table.clone(), sync.clone())).collect();
        self.repeated += differing.len();
        if differing.len() > FEW_TABLES
            || self.repeated >= tables.len()
            || !self.list.tables.keys().all(|table| tables.contains_key(table))
        {
            let (name, list) = (unique_name()?, TableList { tables: tables.clone() });
            save(&name, &list)?;
            *self = Self { name: Some(name), list, repeated: 0 };
            differing.clear();
        }
        Ok(SinkCheckpoint {
            epoch: epoch.clone(),
            position: *position,
            tables: differing,
            cursors: cursors.clone(),
            subset: subset.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use walmask_core::event::Lsn;

    use super::*;

    /// Gives how many entries it wrote.
    fn commit(
        saved: &mut SavedList,
        lists: &mut BTreeMap<String, TableList>,
        checkpoint: &SinkCheckpoint,
    ) -> usize {
        let mut written = 0;
        let save = |name: &str, list: &TableList| {
            written = list.tables.len();
            lists.insert(name.to_owned(), list.clone());
            Ok(())
        };
        let mut part = saved.split(checkpoint, save).unwrap();
        written += part.tables.len();
        if let Some(name) = &saved.name {
            SavedList::join(name.clone(), lists[name].clone(), &mut part);
        }
        assert_eq!(&part, checkpoint);
        written
    }

    fn with_tables(count: u64) -> SinkCheckpoint {
        let tables = (0..count).map(|table| (table.to_string(), TableSync::whole(1, Lsn(table))));
        SinkCheckpoint { tables: tables.collect(), ..SinkCheckpoint::default() }
    }

    #[test]
    fn tables_that_stand_still_are_soon_written_no_more() {
        let (mut saved, mut lists, mut checkpoint) =
            (SavedList::default(), BTreeMap::new(), with_tables(100));
        assert_eq!([(); 3].map(|()| commit(&mut saved, &mut lists, &checkpoint)), [100, 0, 0]);

        checkpoint.tables.values_mut().take(30).for_each(|sync| sync.snapshot_number = 2);
        assert_eq!([(); 5].map(|()| commit(&mut saved, &mut lists, &checkpoint)), [30, 30, 30, 100, 0]);

        checkpoint.tables.values_mut().take(40).for_each(|sync| sync.snapshot_number = 3);
        assert_eq!([(); 2].map(|()| commit(&mut saved, &mut lists, &checkpoint)), [100, 0]);
    }

    #[test]
    fn a_list_of_version_1_opens() {
        let stored = r#"{"format_version": 1, "tables": {"0": {"copy": 1, "copied_at": "0/0"}, "1": {"copy": 1, "copied_at": "0/1"}}}"#;
        let mut checkpoint = SinkCheckpoint::default();
        SavedList::join(
            String::new(),
            walmask_core::stored::decode(stored.as_bytes()).unwrap(),
            &mut checkpoint,
        );
        assert_eq!(checkpoint, with_tables(2));
    }

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn the_parts_add_up_to_the_checkpoint(edits in prop::collection::vec((0..45u64, 0..3u64), 0..60)) {
            let (mut saved, mut lists, mut checkpoint) = (SavedList::default(), BTreeMap::new(), with_tables(36));
            for (table, number) in edits {
                match number {
                    0 => checkpoint.tables.remove(&table.to_string()),
                    _ => checkpoint.tables.insert(table.to_string(), TableSync::whole(number, Lsn(7))),
                };
                commit(&mut saved, &mut lists, &checkpoint);
            }
        }
    }
}
