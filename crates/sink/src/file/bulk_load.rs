//! `copy` to files. They all stay hidden until the last one is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::TableName;
use walmask_core::stored::Stored;

use super::archive::Archive;
use super::contents::refuse_mixing;
use super::index::Beginning;
use super::layout::{self, table_folder};
use super::spool::Spooled;
use super::writer::Writer;
use crate::settings::FileSettings;
use crate::{
    BatchSlice, Command, CopyRole, ExistingData, LoadRequest, Sink, SinkCheckpoint, SinkContext, WriteMode,
};

pub struct FileBulkLoad {
    writer: Writer,
    archive: Archive,
    request: LoadRequest,
    /// Deleted with this value, unless a commit or a shard list has taken them.
    staged: Vec<Spooled>,
    /// By table name: a shard's own, or those of a leader's shards.
    shard_rows: BTreeMap<String, u64>,
    /// The tables that get a file even if they have no rows.
    shown: BTreeSet<TableName>,
}

#[derive(Serialize, Deserialize)]
struct ShardList {
    files: Vec<Spooled>,
    rows: BTreeMap<String, u64>,
}

impl Stored for ShardList {
    const FORMAT_VERSION: u32 = 1;
}

/// The folders of the files that a crash has left committed but hidden.
fn awaited_folders(archive: &mut Archive) -> Result<BTreeSet<String>> {
    let hidden = archive.hidden_files()?;
    let moves = archive.manifest.files.iter().map(|file| file.to_move());
    Ok(moves
        .filter(|it| hidden.contains(&it.hidden))
        .filter_map(|it| it.folder.split('/').next().map(str::to_owned))
        .collect())
}

fn replaced_folders(request: &LoadRequest) -> BTreeSet<String> {
    let replaced = request.tables.iter().filter(|(_, write_mode)| *write_mode == WriteMode::Replace);
    replaced.map(|(relation, _)| table_folder(&relation.name)).collect()
}

pub fn finish_commit(settings: &FileSettings, context: SinkContext<'_>) -> Result<()> {
    if awaited_folders(&mut Archive::check(settings, context)?)?.is_empty() {
        return Ok(());
    }
    Archive::take_over(settings, context).map(drop)
}

pub fn existing_data(
    settings: &FileSettings,
    context: SinkContext<'_>,
    tables: &[TableName],
) -> Result<ExistingData> {
    let mut archive = Archive::check(settings, context)?;
    let awaited = awaited_folders(&mut archive)?;
    let mut filled = BTreeSet::new();
    for (table, folder) in tables.iter().map(|table| (table, table_folder(table))) {
        // Found only by the commit, it would leave some tables published and others not.
        archive.check_folder(&folder)?;
        if awaited.contains(&folder) || archive.last_file(&folder)?.is_some() {
            filled.insert(table.clone());
        }
    }
    Ok(ExistingData { checkpoint: archive.manifest.checkpoint, filled })
}

impl FileBulkLoad {
    pub fn open(
        settings: &FileSettings,
        context: SinkContext<'_>,
        request: LoadRequest,
    ) -> Result<(Self, SinkCheckpoint)> {
        let mut archive = match request.role {
            CopyRole::Shard(_) => Archive::read(settings)?,
            CopyRole::Alone | CopyRole::Leader { .. } => {
                let (mut archive, replaced) =
                    (Archive::take_over(settings, context)?, replaced_folders(&request));
                refuse_mixing(&mut archive, settings, Command::Copy, |folder| replaced.contains(folder))?;
                archive
            }
        };
        let mut writer = Writer::new(settings, context.database, &mut archive, Command::Copy)?;
        let mut shown = BTreeSet::new();
        for (relation, write_mode) in &request.tables {
            let is_increment = *write_mode == WriteMode::Continue;
            if !write_mode.adds() || writer.needs_file_for(relation) {
                shown.insert(relation.name.clone());
            }
            writer.start(relation, if is_increment { Beginning::Increment } else { Beginning::Whole })?;
        }
        // A sink that an earlier attempt has finished is given no tables.
        let tables = request.tables.iter().map(|(relation, _)| relation.name.clone());
        writer.notes.delivered = (!request.tables.is_empty()).then(|| tables.collect());
        writer.composer.expect_snapshots(&request.relations());
        let checkpoint = archive.manifest.checkpoint.clone();
        Ok((
            Self { writer, archive, request, staged: Vec::new(), shard_rows: BTreeMap::new(), shown },
            checkpoint,
        ))
    }

    fn stage_ended(&mut self) -> Result<()> {
        let first = self.staged.len();
        self.staged.extend(self.writer.spool.take_ended());
        self.archive.stage(&self.staged[first..])
    }

    fn gather(&mut self, shards: u32) -> Result<()> {
        for index in 0..shards {
            let list: Option<ShardList> = self.archive.load(&layout::shard_list(&self.request.job, index))?;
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

    /// A commit would assume that a missing hidden file has been moved into place already.
    fn refuse_lost_files(&mut self) -> Result<()> {
        let hidden = self.archive.hidden_files()?;
        if self.staged.iter().all(|file| hidden.contains(&file.name)) {
            return Ok(());
        }
        let message = "files of this copy were deleted before it ended";
        Err(Diagnostic::error(Code::SinkInUse, message, "let only one copy at a time write there"))
    }

    fn write_slice(&mut self, slice: BatchSlice<'_>) -> Result<()> {
        // The last files of earlier tables would otherwise pile up in `TMPDIR` on their way to S3.
        if self.writer.spool.is_crowded_beside(&table_folder(&slice.batch.relation.name)) {
            self.writer.end_files()?;
        }
        self.writer.write_slice(slice)?;
        if let CopyRole::Shard(_) = self.request.role {
            *self.shard_rows.entry(slice.batch.relation.name.to_string()).or_default() +=
                slice.changes.len() as u64;
        }
        self.stage_ended()
    }

    fn stage_all(&mut self) -> Result<()> {
        self.writer.release_held()?;
        self.writer.end_files()?;
        self.stage_ended()?;
        match self.request.role {
            CopyRole::Shard(shard) => {
                let list = ShardList { files: take(&mut self.staged), rows: take(&mut self.shard_rows) };
                return self.archive.save(&layout::shard_list(&self.request.job, shard.index), &list);
            }
            CopyRole::Leader { shards } => self.gather(shards)?,
            CopyRole::Alone => {}
        }
        let written: BTreeSet<_> = self.staged.iter().map(|file| file.folder.clone()).collect();
        for (relation, _) in &self.request.tables {
            let folder = table_folder(&relation.name);
            self.archive.number_after(&folder)?;
            if self.shown.contains(&relation.name) && !written.contains(&folder) {
                self.writer.write_empty(relation)?;
            }
        }
        self.writer.end_files()?;
        self.stage_ended()?;
        self.refuse_lost_files()
    }
}

impl Sink for FileBulkLoad {
    fn write(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        slices.iter().try_for_each(|slice| self.write_slice(*slice))
    }

    fn end_rows(&mut self, table: &TableName) -> Result<()> {
        self.writer.end_rows(table)
    }

    fn seal(&mut self) -> Result<BTreeMap<String, u64>> {
        self.stage_all().map(|()| self.shard_rows.clone())
    }

    fn commit(&mut self, checkpoint: &SinkCheckpoint) -> Result<()> {
        let replaced = replaced_folders(&self.request).into_iter().collect();
        self.archive.commit(
            (take(&mut self.staged), take(&mut self.writer.notes)),
            replaced,
            checkpoint.clone(),
        )?;
        self.archive.sweep()
    }
}

impl Drop for FileBulkLoad {
    fn drop(&mut self) {
        let _ = self.archive.discard(&self.staged.drain(..).map(|file| file.name).collect::<Vec<_>>());
    }
}
