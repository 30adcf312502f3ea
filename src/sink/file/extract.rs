//! `copy` to files. They all stay hidden until the last one is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use serde::{Deserialize, Serialize};

use super::archive::Archive;
use super::contents::refuse_mixing;
use super::layout::{self, table_folder};
use super::spool::Spooled;
use super::writer::Writer;
use crate::config::FileSettings;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::durable::Stored;
use crate::event::TableName;
use crate::sink::{Command, Extract, Feed, Holdings, Ledger, Order, Portion, Role, Treatment};

pub struct FileExtract {
    writer: Writer,
    archive: Archive,
    order: Order,
    /// Deleted with this value, unless they have been handed on.
    staged: Vec<Spooled>,
    /// By table name: a shard's own, or those of a leader's shards.
    shard_rows: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
struct ShardList {
    files: Vec<Spooled>,
    rows: BTreeMap<String, u64>,
}

impl Stored for ShardList {
    const FORMAT_VERSION: u32 = 1;
}

/// Those of the files that a crash has left committed but hidden.
fn awaited_folders(archive: &mut Archive) -> Result<BTreeSet<String>> {
    let hidden = archive.hidden_files()?;
    let moves = archive.manifest.files.iter().map(|file| file.to_move());
    Ok(moves.filter(|it| hidden.contains(&it.hidden)).map(|it| it.folder).collect())
}

fn replaced_folders(order: &Order) -> BTreeSet<String> {
    let replaced = order.tables.iter().filter(|(_, treatment)| *treatment == Treatment::Replace);
    replaced.map(|(relation, _)| table_folder(&relation.name)).collect()
}

pub fn finish_commit(settings: &FileSettings, feed: Feed<'_>) -> Result<()> {
    if awaited_folders(&mut Archive::check(settings, feed)?)?.is_empty() {
        return Ok(());
    }
    Archive::take_over(settings, feed).map(drop)
}

pub fn holdings(settings: &FileSettings, feed: Feed<'_>, tables: &[TableName]) -> Result<Holdings> {
    let mut archive = Archive::check(settings, feed)?;
    let awaited = awaited_folders(&mut archive)?;
    let mut filled = BTreeSet::new();
    for (table, folder) in tables.iter().map(|table| (table, table_folder(table))) {
        // Found only by the commit, it would leave some tables published and others not.
        archive.check_folder(&folder)?;
        if awaited.contains(&folder) || archive.last_number(&folder)?.is_some() {
            filled.insert(table.clone());
        }
    }
    Ok(Holdings { ledger: archive.manifest.ledger, filled })
}

impl FileExtract {
    pub fn open(settings: &FileSettings, feed: Feed<'_>, order: Order) -> Result<(Self, Ledger)> {
        let mut archive = match order.role {
            Role::Shard(_) => Archive::read(settings)?,
            Role::Alone | Role::Leader { .. } => {
                let (mut archive, replaced) = (Archive::take_over(settings, feed)?, replaced_folders(&order));
                refuse_mixing(&mut archive, settings, Command::Copy, |folder| replaced.contains(folder))?;
                archive
            }
        };
        let mut writer = Writer::new(settings, feed.database, archive.spool(settings)?);
        writer.composer.expect_copies(1);
        let ledger = archive.manifest.ledger.clone();
        Ok((Self { writer, archive, order, staged: Vec::new(), shard_rows: BTreeMap::new() }, ledger))
    }

    fn stage_ended(&mut self) -> Result<()> {
        let first = self.staged.len();
        self.staged.extend(self.writer.spool.take_ended());
        self.archive.stage(&self.staged[first..])
    }

    fn gather(&mut self, shards: u32) -> Result<()> {
        for index in 0..shards {
            let list: Option<ShardList> = self.archive.load(&layout::shard_list(&self.order.job, index))?;
            let list = list.ok_or_else(|| {
                let message = format!("the files of shard {index}/{shards} are not here");
                Diagnostic::error(Code::ShardFailed, message, "give all shards one shared folder, or S3")
            })?;
            self.staged.extend(list.files);
            list.rows
                .into_iter()
                .for_each(|(table, rows)| *self.shard_rows.entry(table).or_default() += rows);
        }
        Ok(())
    }

    /// A commit takes a file that is no longer hidden for one that is in place.
    fn refuse_lost_files(&mut self) -> Result<()> {
        let hidden = self.archive.hidden_files()?;
        if self.staged.iter().all(|file| hidden.contains(&file.name)) {
            return Ok(());
        }
        let message = "files of this copy were deleted before it ended";
        Err(Diagnostic::error(Code::SinkInUse, message, "let only one copy at a time write there"))
    }
}

impl Extract for FileExtract {
    fn write(&mut self, portion: Portion<'_>) -> Result<()> {
        // The last files of earlier tables would otherwise pile up in `TMPDIR` on their way to S3.
        if self.writer.spool.is_crowded_beside(&table_folder(&portion.batch.relation.name)) {
            self.writer.end_files()?;
        }
        self.writer.write_rows(portion)?;
        if let Role::Shard(_) = self.order.role {
            *self.shard_rows.entry(portion.batch.relation.name.to_string()).or_default() +=
                portion.changes.len() as u64;
        }
        self.stage_ended()
    }

    fn seal(&mut self) -> Result<()> {
        self.writer.end_copy()?;
        self.writer.end_files()?;
        self.stage_ended()?;
        match self.order.role {
            Role::Shard(shard) => {
                let list = ShardList { files: take(&mut self.staged), rows: take(&mut self.shard_rows) };
                return self.archive.save(&layout::shard_list(&self.order.job, shard.index), &list);
            }
            Role::Leader { shards } => self.gather(shards)?,
            Role::Alone => {}
        }
        let written: BTreeSet<_> = self.staged.iter().map(|file| file.folder.clone()).collect();
        for (relation, treatment) in &self.order.tables {
            let folder = table_folder(&relation.name);
            self.archive.number_after(&folder)?;
            if !treatment.adds() && !written.contains(&folder) {
                self.writer.write_empty(relation)?;
            }
        }
        self.writer.end_files()?;
        self.stage_ended()?;
        self.refuse_lost_files()
    }

    fn rows_of_shards(&self) -> BTreeMap<String, u64> {
        self.shard_rows.clone()
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<()> {
        let replaced = replaced_folders(&self.order).into_iter().collect();
        self.archive.commit(take(&mut self.staged), replaced, ledger.clone())?;
        self.archive.sweep()
    }
}

impl Drop for FileExtract {
    fn drop(&mut self) {
        let _ = self.archive.discard(&self.staged.drain(..).map(|file| file.name).collect::<Vec<_>>());
    }
}
