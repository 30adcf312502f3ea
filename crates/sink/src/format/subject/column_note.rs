//! Which column each field holds. A value's schema carries this note, so the registry remembers it.

use std::fmt::{self, Display};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use walmask_core::event::{ColumnNumber, Oid};

/// The property or parameter that has the note.
pub const NOTE_KEY: &str = "walmask.columns";
/// Registries print Protobuf's strings anew, each with its own escapes, so the note needs none.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_');

/// As text, the table's OID and then `field:attnum`, with `:column` if that has another name: `16385 id:1 e_mail:3:e%20mail`.
#[derive(Debug, PartialEq)]
pub struct ColumnNote {
    pub table: Oid,
    pub entries: Vec<Entry>,
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub field: String,
    pub attnum: Option<ColumnNumber>,
    pub column: String,
}

impl ColumnNote {
    pub fn parse(text: &str) -> Option<Self> {
        let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
        let mut words = text.split(' ');
        let table = words.next()?.parse().ok()?;
        let entries = words.map(|word| {
            let (field, rest) = word.split_once(':')?;
            let (attnum, column) = rest.split_once(':').unwrap_or((rest, field));
            Some(Entry { field: decode(field)?, attnum: attnum.parse().ok(), column: decode(column)? })
        });
        Some(Self { table, entries: entries.collect::<Option<_>>()? })
    }
}

impl Display for ColumnNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.table)?;
        for Entry { field, attnum, column } in &self.entries {
            write!(f, " {}:", utf8_percent_encode(field, ESCAPED))?;
            attnum.map_or(Ok(()), |attnum| write!(f, "{attnum}"))?;
            if column != field {
                write!(f, ":{}", utf8_percent_encode(column, ESCAPED))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn any_names_read_back(table: Oid, field in "[a :%\"я]{1,4}", column in "[a :%\"я]{1,4}", attnum: Option<i16>) {
            let note = ColumnNote { table, entries: vec![Entry { field, attnum, column }] };
            prop_assert_eq!(ColumnNote::parse(&note.to_string()), Some(note));
        }
    }
}
