//! What the sample of a table showed.

use walmask_core::event::DataType;
use walmask_core::event::array::{self, Token};
use walmask_sdk::Kind;

use super::document::DocumentOutline;
use super::identify::IdentifyRule;
use super::values::Values;

#[derive(Default)]
pub struct ColumnEvidence {
    pub values: Values,
    /// The documents of a JSON column, or those found in a text column.
    pub shape: DocumentOutline,
    pub documents: usize,
    /// Values that were too large or too odd to look into.
    pub unread: usize,
    pub declared: Declared,
    /// The definitions of the checks that read it, its domain's too.
    pub checks: String,
}

/// What a column's definition says of its values.
#[derive(Debug, Clone, Copy, Default)]
pub struct Declared {
    /// A check lists all that it may hold.
    pub listed: bool,
    /// Its default is a word, such as `pending`.
    pub default_word: bool,
    /// Its default is a new UUID or a sequence's next value.
    pub generated: bool,
    /// The `WHERE` of a unique index reads it.
    pub in_unique_condition: bool,
}

impl ColumnEvidence {
    /// `text` may have been cut short.
    pub fn add(&mut self, text: &str, data_type: &DataType, rules: &[IdentifyRule]) {
        let Some(delimiter) = data_type.array_delimiter else {
            return self.add_scalar(text, data_type.kind(), rules);
        };
        let scanned = array::scan(text, delimiter, |token| {
            if let Token::Element(element) = token {
                self.add_scalar(&element, data_type.kind(), rules);
            }
        });
        self.unread += usize::from(scanned.is_err());
    }

    fn add_scalar(&mut self, text: &str, kind: Kind, rules: &[IdentifyRule]) {
        if kind != Kind::Json {
            self.values.add(text, rules);
        }
        if kind == Kind::Json || text.trim_start().starts_with(['{', '[']) {
            match serde_json::from_str(text) {
                Ok(document) => {
                    self.documents += 1;
                    self.shape.add(&document, self.documents, rules);
                }
                Err(_) => self.unread += usize::from(kind == Kind::Json),
            }
        }
    }
}

#[derive(Default)]
pub struct TableEvidence {
    /// `None` if no rows were asked for, or none could be read.
    pub rows: Option<usize>,
    /// Parallel to the table's columns.
    pub columns: Vec<ColumnEvidence>,
    /// Why the table could not be sampled, if so.
    pub failure: Option<String>,
}
