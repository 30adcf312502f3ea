//! Parquet files. Rows wait in memory, and go to the spool a row group at a time.

use std::collections::HashMap;

use walmask_core::diagnostic::Result;

use super::encoder::TableEncoder;
use crate::file::spool::Spool;
use crate::format::flat::Rows;
use crate::format::options::ParquetOptions;
use crate::format::parquet::ParquetFile;

/// The most text that waits for its row group, in all tables together.
const WAITING_BYTES: usize = 32 << 20;
/// Each takes about a kilobyte until its file ends, and many tables that grow slowly would have very many.
const MOST_CHUNKS: usize = 30_000;

pub struct ParquetFiles {
    options: ParquetOptions,
    /// By folder.
    files: HashMap<String, ParquetFile>,
    waiting_bytes: usize,
    most_waiting: usize,
}

impl ParquetFiles {
    pub fn new(options: &ParquetOptions, roll_bytes: u64) -> Self {
        let most_waiting = WAITING_BYTES.min(roll_bytes as usize);
        Self { options: options.clone(), files: HashMap::new(), waiting_bytes: 0, most_waiting }
    }

    fn end_row_groups(&mut self, spool: &mut Spool) -> Result<()> {
        self.waiting_bytes = 0;
        for (folder, file) in &mut self.files {
            spool.append(folder, &file.end_row_group()?)?;
        }
        let ends_all = self.files.values().map(ParquetFile::chunks).sum::<usize>() > MOST_CHUNKS;
        let full: Vec<_> =
            self.files.keys().filter(|folder| ends_all || spool.room(folder) == 0).cloned().collect();
        full.iter().try_for_each(|folder| self.end_file(folder, spool))
    }
}

impl TableEncoder for ParquetFiles {
    fn write(&mut self, folder: String, rows: Rows<'_>, spool: &mut Spool) -> Result<()> {
        let file = self.files.remove(&folder);
        let mut file = file.map_or_else(|| ParquetFile::new(&rows.relation, &self.options), Ok)?;
        self.waiting_bytes += file.push(rows);
        self.files.insert(folder, file);
        if self.waiting_bytes >= self.most_waiting { self.end_row_groups(spool) } else { Ok(()) }
    }

    fn end_file(&mut self, folder: &str, spool: &mut Spool) -> Result<()> {
        if let Some(file) = self.files.remove(folder) {
            spool.append(folder, &file.finish()?)?;
        }
        if self.files.is_empty() {
            self.waiting_bytes = 0;
        }
        spool.end(folder);
        Ok(())
    }
}
