//! A mask's option that is a JSON or CSV file, such as a lookup table.
//!
//! Errors give a line and never its text, since a table may hold real values.

use std::collections::HashMap;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use serde_json::{Map, Value};
use walmask_core::diagnostic::Result;
use walmask_core::policy::OptionData;
use walmask_io::secret_file::{read_text, unreadable};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// For a lone column, whose commas a spreadsheet may leave unquoted.
const NO_SEPARATOR: u8 = 0;

/// The text and the data of the file, if `written` is just `${file:PATH}` with a path that ends in `.json`, `.csv`
/// or `.tsv`.
///
/// # Errors
/// If the file cannot be read. Malformed data is an error only for a mask that does not take the text.
pub fn read(written: &str, folder: &Path) -> Result<Option<(String, OptionData)>> {
    let name = written.strip_prefix("${file:").and_then(|rest| rest.strip_suffix('}'));
    let Some(name) = name.filter(|name| !name.contains('}')) else { return Ok(None) };
    let path = folder.join(name);
    let is_json = match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
        Some("json") => true,
        Some("csv" | "tsv") => false,
        _ => return Ok(None),
    };
    let text = read_text(&path).map_err(|error| match error.kind() {
        std::io::ErrorKind::Other => unreadable(&path, &error).with_remedy("split it among several options"),
        _ => unreadable(&path, &error),
    })?;
    let text = text.trim_end_matches(['\n', '\r']);
    let data = if is_json {
        json(text)
    } else {
        table(text, &path.file_stem().unwrap_or_default().to_string_lossy())
    };
    let data = data.map_err(|why| format!("{} {why}", path.display()));
    Ok(Some((text.to_owned(), data.into())))
}

fn json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}; correct it there"))
}

/// One column gives a list, two a map of strings, and more a map of records. The first column is the key.
fn table(text: &str, file_stem: &str) -> Result<Value, String> {
    if text.matches('"').count() % 2 == 1 {
        return Err(
            "has a quote that is not closed; close it, or write a quote in a value as \"a \"\"b\"".into()
        );
    }
    let text = if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") };
    // Excel's own way to name the separator.
    let (text, separator) = match text.as_bytes() {
        [b's', b'e', b'p', b'=', separator, b'\n', ..] => (&text[5..], *separator),
        _ => (&*text, separator(&text)?),
    };
    let mut rows = rows(text, separator);
    let (header_line, header) = rows.next().ok_or("is empty; give it a header and rows")?;
    if header.len() == 1 && header[0].starts_with("# ") {
        return Err(format!("has a comment on line {header_line}; remove what is above the header"));
    }
    let mut names: Vec<_> = header.iter().collect();
    names.truncate(width(&header));
    let is_unusable = |(index, name): (usize, &&str)| name.is_empty() || names[..index].contains(name);
    if names.iter().enumerate().any(is_unusable) {
        return Err(format!("has an empty or repeated name on line {header_line}; give each column its own"));
    }

    let (mut list, mut map, mut lines) = (Vec::new(), Map::new(), HashMap::<String, usize>::new());
    let mut next_line = header_line + 1;
    for (line, row) in rows {
        if row.len() < names.len() || width(&row) > names.len() {
            return Err(format!(
                "has {} fields on line {line}, and {} in its header on line {header_line}; remove any title \
                 above the header, and put quotes around a value that has the separator",
                row.len(),
                names.len()
            ));
        }
        let value = match names.len() {
            // It may be the gap between a title and the header.
            1 if line > next_line => {
                return Err(format!(
                    "has a blank line before line {line}; remove it, and any title above the header"
                ));
            }
            1 => {
                next_line = line + 1 + row[0].matches('\n').count();
                list.push(row[0].to_owned());
                continue;
            }
            2 => row[1].into(),
            _ => names.iter().copied().zip(&row).skip(1).collect(),
        };
        if map.insert(row[0].to_owned(), value).is_some_and(|earlier| earlier != map[&row[0]]) {
            return Err(format!(
                "gives one key different values on lines {} and {line}; keep one",
                lines[&row[0]]
            ));
        }
        lines.insert(row[0].to_owned(), line);
    }
    match (list.is_empty(), map.is_empty()) {
        (true, true) => Err("has only one line, which is taken as its header; add rows below it".into()),
        (true, false) => Ok(map.into()),
        (false, _) if may_be_title(names[0], &list, file_stem) => Err(format!(
            "may have a title on line {header_line}, and its header below that; remove any title, name the column \
             with one word, and put first a value that does not look like such a name"
        )),
        (false, _) => Ok(list.into()),
    }
}

/// Whether the first line of a lone column reads like a title, or the next like a header. No count of fields tells.
fn may_be_title(first: &str, below: &[String], file_stem: &str) -> bool {
    let Some((second, values)) = below.split_first() else { return false };
    let singular =
        |name: &str| name.to_lowercase().replace(['_', '-'], " ").trim_end_matches('s').replace("ie", "y");
    let is_name = |text: &str| text.chars().all(|it| it.is_alphanumeric() || "_-".contains(it));
    let is_lower = |text: &String| text.starts_with(char::is_lowercase);
    let repeats_name = [first, file_stem, "name", "value"].map(singular).contains(&singular(second));
    let stands_out = is_lower(second) && !values.is_empty() && !values.iter().any(is_lower);
    !is_name(first) || repeats_name || stands_out
}

/// The one that splits the header. Below a header of one name, a separator in most rows betrays a title.
fn separator(text: &str) -> Result<u8, String> {
    let splits_header = |&it: &u8| rows(text, it).next().is_some_and(|(_, header)| header.len() > 1);
    let splits_most =
        |&it: &u8| rows(text, it).map(|(_, row)| if row.len() > 1 { 1 } else { -1 }).sum::<i64>() > 0;
    match SEPARATORS.into_iter().filter(splits_header).collect::<Vec<_>>()[..] {
        [] => Ok(SEPARATORS.into_iter().find(splits_most).unwrap_or(NO_SEPARATOR)),
        [only] => Ok(only),
        _ => Err("has several of `,`, `;`, `|` and tab in its header; keep only the separator there".into()),
    }
}

/// Each row that is not blank, with its line.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut format = ReaderBuilder::new();
    format.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    // Text in memory, split at an ASCII byte, always reads.
    let rows = format.from_reader(text.as_bytes()).into_records().flatten().filter(|row| width(row) > 0);
    rows.map(move |row| {
        // A row's position is before the empty lines that lead up to it.
        let (line, byte) = row.position().map_or((0, 0), |it| (it.line() as usize, it.byte() as usize));
        (line + text.as_bytes().iter().skip(byte).take_while(|&&it| it == b'\n').count(), row)
    })
}

/// Without the empty fields that a spreadsheet adds at the end.
fn width(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|field| field.is_empty()).count()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn data(name: &str, bytes: impl AsRef<[u8]>) -> Result<Value, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), bytes).unwrap();
        (*read(&format!("${{file:{name}}}"), folder.path()).unwrap().unwrap().1).clone()
    }

    #[test]
    fn the_number_of_columns_decides_the_shape() {
        assert_eq!(data("t.csv", "city\nBonn\n\"Rome, GA\"\n"), Ok(json!(["Bonn", "Rome, GA"])));
        assert_eq!(data("t.csv", "city\nBonn\nRome, GA\n"), Ok(json!(["Bonn", "Rome, GA"])));
        assert_eq!(data("t.csv", "eye_colour\nblue\ngreen"), Ok(json!(["blue", "green"])));
        assert_eq!(data("t.csv", "from,to\n007,\n1,2\n1,2"), Ok(json!({"007": "", "1": "2"})));
        assert_eq!(data("t.csv", "id,a,b\n1,x,y"), Ok(json!({"1": {"a": "x", "b": "y"}})));
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let expected = Ok(json!({"Köln": "a, b", "Ulm": "c"}));
        for saved in [
            "from,to\nKöln,\"a, b\"\nUlm,c\n",
            "\u{feff}from;to\r\nKöln;a, b\r\nUlm;c\r\n",
            "from\tto\rKöln\ta, b\rUlm\tc\r",
            "sep=;\r\nfrom;to;;\r\n;;;\r\nKöln;a, b;;\r\nUlm;c;;",
            "\nfrom | to\nKöln | a, b\n\nUlm | c\n",
        ] {
            assert_eq!(data("T.CSV", saved), expected, "{saved:?}");
        }
        let utf16 =
            "\u{feff}{\"Köln\": \"a, b\",\r\n\"Ulm\": \"c\"}".encode_utf16().flat_map(u16::to_le_bytes);
        assert_eq!(data("t.json", utf16.collect::<Vec<_>>()), expected);
    }

    #[test]
    fn a_doubtful_file_is_refused_by_its_line_and_without_its_values() {
        for (name, saved, reason) in [
            ("t.csv", "a,b\ncanary,1\n\ncanary,2", "on lines 2 and 4"),
            ("t.csv", "a,b\ncanary,1,2", "3 fields on line 2"),
            ("t.csv", "a,b\ncanary", "1 fields on line 2"),
            ("t.csv", "Title\na;b\ncanary;1", "remove any title"),
            ("t.csv", "Title,\na,b\ncanary,1", "remove any title"),
            ("t.csv", "Title\n\ntown\ncanary", "blank line before line 3"),
            ("t.csv", "Towns of Europe\nTown\ncanary", "title on line 1"),
            ("t.csv", "Export:\nTown\ncanary", "title on line 1"),
            ("t.csv", "Cities\nCity\ncanary", "title on line 1"),
            ("towns.csv", "Export\nTown\ncanary", "title on line 1"),
            ("t.csv", "Export\nName\ncanary", "title on line 1"),
            ("t.csv", "Export\nplace\nBonn\n0canary", "title on line 1"),
            ("t.csv", "# Exported\ntown\ncanary", "comment on line 1"),
            ("t.csv", "a,b\n1,\"canary\n2,3", "not closed"),
            ("t.csv", "a,b;c\ncanary,1;2", "several of"),
            ("t.csv", "a,b,b\ncanary,1,2", "repeated name on line 1"),
            ("t.csv", "canary,1", "only one line"),
            ("t.csv", "", "is empty"),
            ("t.json", "{\n\"canary\": 1,\n}", "line 3"),
        ] {
            let why = data(name, saved).unwrap_err();
            assert!(why.contains(reason) && !why.contains("canary"), "{saved:?}: {why}");
        }
    }
}
