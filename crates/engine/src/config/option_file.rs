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
    let parse = match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
        Some("json") => json,
        Some("csv" | "tsv") => table,
        _ => return Ok(None),
    };
    let text = read_text(&path).map_err(|error| match error.kind() {
        std::io::ErrorKind::Other => unreadable(&path, &error).with_remedy("split it among several options"),
        _ => unreadable(&path, &error),
    })?;
    let text = text.trim_end_matches(['\n', '\r']);
    let data = parse(text).map_err(|why| format!("{} {why}", path.display()));
    Ok(Some((text.to_owned(), data.into())))
}

fn json(text: &str) -> Result<Value, String> {
    let value =
        serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}; correct it there"))?;
    match text.lines().position(has_wide_integer) {
        Some(index) => {
            Err(format!("has an integer of more than 64 bits on line {}; write it as a string", index + 1))
        }
        None => Ok(value),
    }
}

/// Whether a line of valid JSON has an integer that the parser rounds to a float.
fn has_wide_integer(line: &str) -> bool {
    let unescaped = line.replace(r"\\", "").replace(r#"\""#, "");
    let outside_strings = unescaped.split('"').step_by(2);
    outside_strings.flat_map(|it| it.split(|c: char| c.is_whitespace() || "[]{}:,".contains(c))).any(|word| {
        let is_integer = !word.is_empty() && word.bytes().all(|it| it == b'-' || it.is_ascii_digit());
        is_integer && word.parse::<i64>().is_err() && word.parse::<u64>().is_err()
    })
}

/// One column gives a list, two a map of strings, and more a map of records. The first column is the key.
fn table(text: &str) -> Result<Value, String> {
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
            // Nothing else tells a title from the header of a lone column.
            1 if line > next_line => {
                return Err(format!(
                    "has a blank line before line {line}; remove it, and any title above the header"
                ));
            }
            1 => {
                next_line = line + 1 + row[0].matches('\n').count();
                list.push(row[0].into());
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
        (false, _) => Ok(Value::Array(list)),
    }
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
        assert_eq!(data("t.csv", "from,to\n007,\n1,2\n1,2"), Ok(json!({"007": "", "1": "2"})));
        assert_eq!(data("t.csv", "id,a,b\n1,x,y"), Ok(json!({"1": {"a": "x", "b": "y"}})));
    }

    #[test]
    fn numbers_that_fit_and_digits_in_strings_are_kept() {
        let kept = json!([u64::MAX, i64::MIN, 1e300, "\" 18446744073709551616 "]);
        assert_eq!(data("t.json", kept.to_string()), Ok(kept));
    }

    #[test]
    fn the_first_line_of_a_lone_column_is_its_header() {
        for [header, first, second] in [
            ["Last name", "Smith", "Jones"],
            ["surname", "de Vries", "Smith"],
            ["brand", "eBay", "Nike"],
            ["Word:", "name", "value"],
        ] {
            assert_eq!(data("t.csv", format!("{header}\n{first}\n{second}\n")), Ok(json!([first, second])));
        }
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
            ("t.csv", "# Exported\ntown\ncanary", "comment on line 1"),
            ("t.csv", "a,b\n1,\"canary\n2,3", "not closed"),
            ("t.csv", "a,b;c\ncanary,1;2", "several of"),
            ("t.csv", "a,b,b\ncanary,1,2", "repeated name on line 1"),
            ("t.csv", "canary,1", "only one line"),
            ("t.csv", "", "is empty"),
            ("t.json", "{\n\"canary\\\\\":18446744073709551616}", "64 bits on line 2"),
            ("t.json", "[-9223372036854775809]", "64 bits on line 1"),
            ("t.json", "{\n\"canary\": 1,\n}", "line 3"),
        ] {
            let why = data(name, saved).unwrap_err();
            assert!(why.contains(reason) && !why.contains("canary"), "{saved:?}: {why}");
        }
    }
}
