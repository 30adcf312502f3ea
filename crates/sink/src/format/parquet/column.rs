//! One column of a Parquet file: a scalar, or a list of them.

use bytes::Bytes;
use parquet::basic::{LogicalType, Repetition};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{Type, TypePtr};
use walmask_core::event::array::{self, Token};
use walmask_core::event::{Cell, Column};

use super::scalar;
use crate::format::value_type::{Scalar, ValueType};

/// Why a column was not written.
pub enum WriteError {
    /// Completes "… holds".
    Unfit(&'static str),
    Writer(ParquetError),
}

impl From<ParquetError> for WriteError {
    fn from(error: ParquetError) -> Self {
        Self::Writer(error)
    }
}

/// How much of the path to a list's element is there: its definition level.
const NULL_LIST: i16 = 0;
const EMPTY_LIST: i16 = 1;
const NULL_ELEMENT: i16 = 2;
const ELEMENT: i16 = 3;

pub struct ColumnLayout {
    scalar: Scalar,
    array_delimiter: Option<u8>,
}

struct Levels {
    definitions: Vec<i16>,
    repetitions: Option<Vec<i16>>,
}

impl ColumnLayout {
    pub fn of(ValueType { scalar, array_delimiter }: ValueType) -> Self {
        Self { scalar, array_delimiter }
    }

    pub fn schema(&self, name: &str) -> Result<TypePtr, ParquetError> {
        if self.array_delimiter.is_none() {
            return Ok(self.scalar.schema(name)?.into());
        }
        let element = self.scalar.schema("element")?.into();
        let list = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
        let list = list.with_fields(vec![element]).build()?.into();
        let column = Type::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
        Ok(column.with_logical_type(Some(LogicalType::List)).with_fields(vec![list]).build()?.into())
    }

    pub fn write(&self, column: &Column, writer: &mut ColumnWriter<'_>) -> Result<(), WriteError> {
        if let Some(delimiter) = self.array_delimiter {
            let (elements, levels) = unnest(column, delimiter)?;
            return self.write_values(&elements, &levels, writer);
        }
        let definitions = column.view().iter().map(|value| value.is_some().into()).collect();
        self.write_values(column, &Levels { definitions, repetitions: None }, writer)
    }

    fn write_values(
        &self,
        values: &Column,
        levels: &Levels,
        writer: &mut ColumnWriter<'_>,
    ) -> Result<(), WriteError> {
        let (scalar, texts) = (self.scalar, values.view().iter().flatten());
        let written = match writer {
            ColumnWriter::BoolColumnWriter(to) => levels.write(to, texts.map(|text| Some(text == "t"))),
            ColumnWriter::FloatColumnWriter(to) => levels.write(to, texts.map(|text| text.parse().ok())),
            ColumnWriter::DoubleColumnWriter(to) => levels.write(to, texts.map(|text| text.parse().ok())),
            ColumnWriter::Int32ColumnWriter(to) => {
                levels.write(to, texts.map(|text| scalar.number(text)?.try_into().ok()))
            }
            ColumnWriter::Int64ColumnWriter(to) => {
                levels.write(to, texts.map(|text| scalar.number(text)?.try_into().ok()))
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
                levels.write(to, texts.map(|text| Some(scalar.number(text)?.to_be_bytes().to_vec().into())))
            }
            ColumnWriter::ByteArrayColumnWriter(to) if scalar == Scalar::Bytes => {
                levels.write(to, texts.map(|text| scalar::bytes(text).map(ByteArray::from)))
            }
            ColumnWriter::ByteArrayColumnWriter(to) => {
                // The values lie end to end, so they can share one allocation.
                let mut rest = Bytes::copy_from_slice(values.view().data.as_bytes());
                let mut start = 0;
                let cells =
                    values.view().ends.iter().zip(values.view().iter()).filter_map(|(&end, value)| {
                        let cell = rest.split_to((end - std::mem::replace(&mut start, end)) as usize);
                        value.map(|_| Some(ByteArray::from(cell)))
                    });
                levels.write(to, cells)
            }
            ColumnWriter::Int96ColumnWriter(_) => None,
        };
        Ok(written.ok_or(WriteError::Unfit(scalar.misfit()))?.map(drop)?)
    }
}

impl Levels {
    /// Gives `None` if a value is.
    fn write<T: Physical>(
        &self,
        writer: &mut ColumnWriterImpl<'_, T>,
        values: impl Iterator<Item = Option<T::T>>,
    ) -> Option<Result<usize, ParquetError>> {
        let values: Vec<_> = values.collect::<Option<_>>()?;
        Some(writer.write_batch(&values, Some(&self.definitions), self.repetitions.as_deref()))
    }
}

/// The elements of all arrays that are not NULL, and where they stand.
fn unnest(arrays: &Column, delimiter: u8) -> Result<(Column, Levels), WriteError> {
    let (mut elements, mut definitions, mut repetitions) = (Column::default(), Vec::new(), Vec::new());
    for array in arrays.view().iter() {
        let (first, mut opened) = (definitions.len(), 0);
        let visit = |token| match token {
            Token::Open => opened += 1,
            Token::Null => definitions.push(NULL_ELEMENT),
            Token::Element(element) => {
                definitions.push(ELEMENT);
                elements.push(Cell::Text(&element));
            }
            _ => {}
        };
        if array.is_some_and(|array| array::scan(array, delimiter, visit).is_err()) || opened > 1 {
            return Err(WriteError::Unfit("an array of several dimensions"));
        }
        if definitions.len() == first {
            definitions.push(if array.is_some() { EMPTY_LIST } else { NULL_LIST });
        }
        repetitions.push(0);
        repetitions.resize(definitions.len(), 1);
    }
    Ok((elements, Levels { definitions, repetitions: Some(repetitions) }))
}
