//! A Parquet file, a row group at a time.

mod column;
mod scalar;

use std::sync::Arc;

use column::{ColumnLayout, WriteError};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Column, Relation};

use super::flat::{Rows, is_added};
use super::options::{ParquetOptions, text_columns_remedy};
use super::value_type::ValueType;

/// What a cell takes beside its text.
const CELL_BYTES: usize = 5;
/// A smaller batch joins the one before it, since a column of its own takes more than its cells.
const FEW_ROWS: usize = 32;

pub struct ParquetFile {
    relation: Arc<Relation>,
    layouts: Vec<ColumnLayout>,
    writer: SerializedFileWriter<Vec<u8>>,
    /// For each field, its part of each batch of the next row group.
    waiting: Vec<Vec<Column>>,
}

impl ParquetFile {
    pub fn new(relation: &Arc<Relation>, options: &ParquetOptions) -> Result<Self> {
        let types = relation.fields.iter().map(|field| {
            // A pattern such as `*` is not meant for the columns that walmask adds.
            if is_added(field) { ValueType::of(&field.data_type) } else { options.type_of(field) }
        });
        let layouts: Vec<_> = types.map(ColumnLayout::of).collect();
        let fields = relation.fields.iter().zip(&layouts).map(|(field, layout)| layout.schema(&field.name));
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = (fields.collect::<Result<_, _>>())
            .and_then(|fields| Type::group_type_builder("schema").with_fields(fields).build())
            .and_then(|schema| SerializedFileWriter::new(Vec::new(), schema.into(), properties.into()))
            .map_err(|error| failed(relation, &error))?;
        let waiting = vec![Vec::new(); layouts.len()];
        Ok(Self { relation: relation.clone(), layouts, writer, waiting })
    }

    /// Gives the bytes that the rows take until their row group ends.
    pub fn push(&mut self, rows: Rows<'_>) -> usize {
        let mut bytes = 0;
        for (waiting, column) in self.waiting.iter_mut().zip(rows.columns.into_owned()) {
            bytes += column.view().data.len() + column.len() * CELL_BYTES;
            match waiting.last_mut().filter(|_| column.len() < FEW_ROWS) {
                Some(last) => (0..column.len()).for_each(|row| last.push(column.get(row))),
                None => waiting.extend((!column.is_empty()).then_some(column)),
            }
        }
        bytes
    }

    /// How many column chunks it has written. It keeps each one's description until it ends.
    pub fn chunks(&self) -> usize {
        self.writer.flushed_row_groups().len() * self.layouts.len()
    }

    /// Makes a row group of the rows so far, and gives the file's next bytes.
    pub fn end_row_group(&mut self) -> Result<Vec<u8>> {
        let (relation, writer) = (&self.relation, &mut self.writer);
        let failed = |error| failed(relation, &error);
        if self.waiting.iter().any(|batches| !batches.is_empty()) {
            let mut group = writer.next_row_group().map_err(failed)?;
            for ((field, layout), batches) in relation.fields.iter().zip(&self.layouts).zip(&mut self.waiting)
            {
                let Some(mut column) = group.next_column().map_err(failed)? else { break };
                let written = batches.drain(..).try_for_each(|batch| layout.write(&batch, column.untyped()));
                written.map_err(|error| match error {
                    WriteError::Unfit(what) => unfit(relation, &field.name, what),
                    WriteError::Writer(error) => failed(error),
                })?;
                column.close().map_err(failed)?;
            }
            group.close().map_err(failed)?;
        }
        writer.flush().map_err(|error| failed(error.into()))?;
        Ok(std::mem::take(writer.inner_mut()))
    }

    /// Gives the file's last bytes.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        let mut bytes = self.end_row_group()?;
        bytes.extend(self.writer.into_inner().map_err(|error| failed(&self.relation, &error))?);
        Ok(bytes)
    }
}

fn unfit(relation: &Relation, column: &str, what: &str) -> Diagnostic {
    let message = format!("{} holds {what}, which its Parquet type cannot", relation.name.column(column));
    Diagnostic::error(Code::ValueUnsupported, message, text_columns_remedy(column))
        .in_column(&relation.name, column)
}

/// The writer's errors are about schemas and sizes, and quote no value.
fn failed(relation: &Relation, error: &ParquetError) -> Diagnostic {
    let message = format!("cannot write {} as Parquet: {error}", relation.name);
    Diagnostic::error(Code::SinkFailed, message, "use another format, and report this")
        .in_table(&relation.name)
}
