//! CSV as `COPY … (FORMAT csv)` reads it.

use walmask_core::event::{Field, Relation};
use walmask_sdk::Kind;

use super::flat::Rows;
use super::options::CsvOptions;
use super::scan::has_any;

/// What makes a spreadsheet take a cell for a formula. Some also take the wide forms.
const FORMULA_STARTS: [char; 11] = ['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠'];

impl CsvOptions {
    pub(crate) fn write_header(&self, relation: &Relation, out: &mut Vec<u8>) {
        if self.header {
            self.write_line(relation.fields.iter().map(|field| (Some(&*field.name), self.spreadsheet)), out);
        }
    }

    /// Appends the rows from `first` on until `out` has `enough` bytes, and gives the next one.
    pub(crate) fn write_rows(
        &self,
        rows: &Rows<'_>,
        first: usize,
        enough: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let defuses = rows.relation.fields.iter().map(|field| self.spreadsheet && is_free_text(field));
        let columns: Vec<_> = rows.columns.iter().map(|column| column.view()).zip(defuses).collect();
        for row in first..rows.count {
            self.write_line(columns.iter().map(|(column, defuses)| (column.get(row), *defuses)), out);
            if out.len() >= enough {
                return row + 1;
            }
        }
        rows.count
    }

    #[inline]
    fn write_line<'a>(&self, cells: impl Iterator<Item = (Option<&'a str>, bool)>, out: &mut Vec<u8>) {
        let start = out.len();
        for (value, defuses) in cells {
            match value {
                Some(text) if defuses => write_defused(text, out),
                Some(text) if self.needs_quotes(text) => write_quoted("", text, out),
                _ => out.extend_from_slice(value.unwrap_or(&self.null).as_bytes()),
            }
            out.push(self.delimiter);
        }
        out.pop();
        // A reader may skip a blank line, unless that is how NULL is written.
        if out.len() == start && !self.null.is_empty() {
            out.extend_from_slice(b"\"\"");
        }
        out.push(b'\n');
    }

    /// A line of `\.` would end the data, and a reader may drop a byte order mark.
    #[inline]
    fn needs_quotes(&self, text: &str) -> bool {
        let delimiter = self.delimiter;
        let is_special = |byte| (byte == delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
        has_any(text.as_bytes(), is_special)
            || text == self.null
            || text == "\\."
            || text.starts_with('\u{feff}')
    }
}

/// A number or a date may start with a sign, and cannot hold a formula.
fn is_free_text(field: &Field) -> bool {
    field.data_type.is_array()
        || matches!(field.data_type.kind(), Kind::Text | Kind::Enum | Kind::Json | Kind::Other)
}

/// Always in quotes, since a spreadsheet may split at another delimiter than the file's.
fn write_defused(text: &str, out: &mut Vec<u8>) {
    let is_formula = text.trim_start_matches(' ').starts_with(FORMULA_STARTS);
    write_quoted(if is_formula { "'" } else { "" }, text, out);
}

fn write_quoted(prefix: &str, text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(prefix.as_bytes());
    for part in text.split_inclusive('"') {
        out.extend_from_slice(part.as_bytes());
        out.extend(part.ends_with('"').then_some(b'"'));
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn a_line_reads_back(values in prop::collection::vec("[a\",;\r\n\\\\.é ]{0,5}", 1..4)) {
            let options = CsvOptions { delimiter: b';', null: String::new(), header: false, spreadsheet: false };
            let mut line = Vec::new();
            options.write_line(values.iter().map(|value| (Some(&**value), false)), &mut line);
            let mut reader = ::csv::ReaderBuilder::new().delimiter(b';').has_headers(false).from_reader(&*line);
            let read: Vec<_> = reader.records().map(Result::unwrap).collect();
            prop_assert_eq!(read, [values]);
        }
    }
}
