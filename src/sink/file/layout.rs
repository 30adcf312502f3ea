//! The names in a file sink's folder.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::checksum::sha256;
use crate::event::TableName;

pub const UNFINISHED_EXTENSION: &str = "part";
const EXTENSION: &str = "jsonl";
/// In bytes, on the common file systems.
const LONGEST_NAME: usize = 255;

/// Holds the manifest, the lock and unfinished files. No table's folder starts with a dot.
pub fn private(root: &Path) -> PathBuf {
    root.join(".walmask")
}

pub fn unfinished(root: &Path, number: u64) -> PathBuf {
    private(root).join(format!("{number}.{UNFINISHED_EXTENSION}"))
}

pub fn finished(root: &Path, folder: &str, number: u64) -> PathBuf {
    root.join(folder).join(format!("{number:015}.{EXTENSION}"))
}

/// `<schema>.<table>`, with what a path would misread as `%XX`. The first dot ends the schema.
pub fn table_folder(table: &TableName) -> String {
    let escape = |name: &str, special: &str| {
        name.chars().fold(String::new(), |mut escaped, c| {
            let plain = !c.is_ascii_control() && !special.contains(c);
            let _ = if plain { write!(escaped, "{c}") } else { write!(escaped, "%{:02X}", c as u8) };
            escaped
        })
    };
    let name = format!("{}.{}", escape(&table.schema, "%/\\."), escape(&table.name, "%/\\"));
    if name.len() <= LONGEST_NAME {
        return name;
    }
    // No name that fits has `%%`, and the digest tells apart those that do not.
    let ending = format!("%%{}", sha256(name.as_bytes()));
    format!("{}{ending}", &name[..name.floor_char_boundary(LONGEST_NAME - ending.len())])
}

/// The highest number among the finished files in a folder.
pub fn last_number(folder: &Path) -> io::Result<Option<u64>> {
    if !folder.is_dir() {
        return Ok(None);
    }
    fs::read_dir(folder)?.try_fold(None, |last, entry| {
        let name = entry?.file_name();
        let number =
            name.to_str().and_then(|name| name.strip_suffix(EXTENSION)?.strip_suffix('.')?.parse().ok());
        Ok(last.max(number))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_name_cannot_leave_the_folder_or_meet_another() {
        let folder = |schema, name| table_folder(&TableName::new(schema, name));
        assert_eq!(folder("..", "../x"), "%2E%2E...%2Fx");
        assert_eq!(folder("a", "b.c"), "a.b.c");
        assert_eq!(folder("a.b", "c"), "a%2Eb.c");
        assert_eq!(folder("a%2Eb", "c\n"), "a%252Eb.c%0A");
    }

    #[test]
    fn names_that_outgrow_a_file_system_are_cut_and_stay_distinct() {
        for letter in ["/", "€"] {
            let long = letter.repeat(62);
            let [one, other] =
                ["a", "b"].map(|last| table_folder(&TableName::new(&long, long.clone() + last)));
            assert!(one.len() <= LONGEST_NAME && one != other, "{one}");
        }
    }
}
