//! Writes CSV and Parquet files, each of which holds one table with one set of columns.

mod csv;
mod encoder;
#[cfg(feature = "parquet")]
mod parquet;
mod unfit;

use std::collections::BTreeSet;

use encoder::TableEncoder;
use unfit::UnfitValues;
use walmask_core::diagnostic::Result;

use super::shape::Observed;
use super::spool::Spool;
use crate::Command;
use crate::format::flat::Rows;
use crate::settings::{FileSettings, TableFormat};

pub struct Tables {
    encoder: Box<dyn TableEncoder>,
    /// Only for Parquet.
    unfit: Option<UnfitValues>,
    /// The folders that may have a file begun.
    folders: BTreeSet<String>,
}

impl Tables {
    /// Gives `None` for a sink that writes a message a line.
    pub fn new(settings: &FileSettings, command: Command) -> Result<Option<Self>> {
        let encoder: Box<dyn TableEncoder> = match &settings.table_format {
            None => return Ok(None),
            Some(TableFormat::Csv(options)) => Box::new(csv::CsvFiles::new(options)),
            #[cfg(feature = "parquet")]
            Some(TableFormat::Parquet(options)) => {
                Box::new(parquet::ParquetFiles::new(options, settings.roll_bytes))
            }
            #[cfg(not(feature = "parquet"))]
            Some(TableFormat::Parquet(_)) => return Err(crate::feature::Feature::Parquet.missing()),
        };
        let is_parquet = matches!(settings.table_format, Some(TableFormat::Parquet(_)));
        let unfit = is_parquet.then(|| UnfitValues::new(command));
        Ok(Some(Self { encoder, unfit, folders: BTreeSet::new() }))
    }

    pub fn is_parquet(&self) -> bool {
        self.unfit.is_some()
    }

    /// Without rows, it begins a file that has only the columns.
    pub fn write(
        &mut self,
        folder: String,
        rows: Rows<'_>,
        observed: &Observed<'_>,
        spool: &mut Spool,
    ) -> Result<()> {
        let rows = match &mut self.unfit {
            Some(unfit) => unfit.set_aside(rows, observed),
            None => rows,
        };
        self.folders.insert(folder.clone());
        self.encoder.write(folder, rows, spool)
    }

    pub fn end_file(&mut self, folder: &str, spool: &mut Spool) -> Result<()> {
        self.encoder.end_file(folder, spool)
    }

    pub fn end_files(&mut self, spool: &mut Spool) -> Result<()> {
        std::mem::take(&mut self.folders).iter().try_for_each(|folder| self.encoder.end_file(folder, spool))
    }
}
