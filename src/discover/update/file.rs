//! Adds rules to a config file, and leaves every byte that it has as it is.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};
use walmask_core::diagnostic::{Code, Diagnostic, Printable, Result};
use walmask_engine::config::excerpt::BYTE_ORDER_MARK;
use walmask_io::durable;
use walmask_io::secret_file::{self, unreadable};

/// A rule in TOML, which fits both under a header and in an inline table.
#[derive(PartialEq)]
pub struct RuleText {
    pub comment: String,
    /// Each is `key = value`.
    pub pairs: Vec<String>,
}

impl RuleText {
    pub fn under_header(&self, key: &str) -> String {
        format!("\n# {}\n[[{key}]]\n{}\n", Printable(&self.comment), self.pairs.join("\n"))
    }

    fn inline(&self) -> String {
        format!("\n# {}\n{{ {} }},", Printable(&self.comment), self.pairs.join(", "))
    }
}

pub struct ConfigFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = secret_file::read_bytes(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => unreadable(path, &error)
                .with_remedy("give its path with --config, or write one with `walmask init --url URL`"),
            _ => unreadable(path, &error),
        })?;
        Ok(Self { path: path.to_owned(), bytes: bytes.to_vec() })
    }

    pub fn has_line(&self, start: &str) -> bool {
        encoding_rs::UTF_8.decode(&self.bytes).0.lines().any(|line| line.starts_with(start))
    }

    /// Its bytes with these rules among them, in its own encoding and line ending.
    pub fn with_rules(&self, rules: &[RuleText]) -> Result<Vec<u8>> {
        let encoding = encoding_rs::Encoding::for_bom(&self.bytes).map_or(encoding_rs::UTF_8, |(it, _)| it);
        let (stored, _) = encoding.decode_without_bom_handling(&self.bytes);
        let (at, mut added) = insertion(&stored, rules).ok_or_else(|| {
            let message = format!("cannot add to {}, since its `rules` is not a list", self.path.display());
            Diagnostic::error(Code::BadValue, message, "begin its rule with [[rules]]")
        })?;
        if stored.split_inclusive('\n').next().is_some_and(|line| line.ends_with("\r\n")) {
            added = added.replace('\n', "\r\n");
        }
        let text = [&stored[..at], &added, &stored[at..]].concat();
        Ok(match encoding {
            it if it == encoding_rs::UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            it if it == encoding_rs::UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.into_bytes(),
        })
    }

    /// Replaces the content in one step. A symbolic link stays, and so do the mode and the owner.
    pub fn replace(&self, bytes: &[u8]) -> Result<()> {
        if Self::read(&self.path)?.bytes != self.bytes {
            let message = format!("{} was edited during the scan", self.path.display());
            return Err(Diagnostic::error(Code::ConfigUnreadable, message, "run `init --update` again"));
        }
        replace(&self.path, bytes).map_err(|error| {
            Diagnostic::io(Code::ConfigUnreadable, "replace", &self.path, &error)
                .with_remedy("run this as the file's owner, where its folder can be written to")
        })
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let old = fs::metadata(&path)?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(bytes)?;
    fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
    new.as_file().set_permissions(old.permissions())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    durable::sync_parent(&path)
}

/// Where the rules go, and their text. `None` if `rules` is a lone table, which TOML lets nothing be added to.
fn insertion(stored: &str, rules: &[RuleText]) -> Option<(usize, String)> {
    let text = stored.trim_start_matches(BYTE_ORDER_MARK);
    let root = DeTable::parse(text).ok()?.into_inner();
    let existing = root.iter().find(|(key, _)| key.get_ref().eq_ignore_ascii_case("rules"));
    if let Some((key, value)) = existing {
        let DeValue::Array(_) = value.get_ref() else { return None };
        // A header's span begins before its key. At the front of an inline list, no comma can be missing.
        if key.span().start < value.span().start {
            let at = stored.len() - text.len() + value.span().start + 1;
            return Some((at, rules.iter().map(RuleText::inline).collect()));
        }
    }
    let key = existing.map_or("rules", |(key, _)| key.get_ref());
    let line_break = if text.ends_with('\n') { "" } else { "\n" };
    let added: String = rules.iter().map(|rule| rule.under_header(key)).collect();
    Some((stored.len(), format!("{line_break}{added}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amended(bytes: &[u8]) -> Result<Vec<u8>> {
        let pairs = ["tables = ['new']", "keep = [\n  'id',  # why\n]"].map(str::to_owned).to_vec();
        let file = ConfigFile { path: "config.toml".into(), bytes: bytes.to_vec() };
        file.with_rules(&[RuleText { comment: "a\n[[sinks]]".to_owned(), pairs }])
    }

    #[test]
    fn rules_join_those_of_the_file_however_it_writes_them() {
        for (before, after, count) in [
            ("", "", 1),
            ("[source]\nurl = 'x' # no line break", "", 1),
            ("\u{feff}[[Rules]]\r\ntables = ['é']\r\n[[sinks]]\r\n", "", 2),
            ("\u{feff}a = 'é'\r\nrules = [", " { tables = ['old'] } # ]\r\n]\r\n[source]\r\n", 2),
            ("'rules' = [", "]", 1),
        ] {
            let text = String::from_utf8(amended([before, after].concat().as_bytes()).unwrap()).unwrap();
            assert!(text.starts_with(before) && text.ends_with(after), "{text}");
            assert_eq!(text.contains("\r\n"), !text.replace("\r\n", "").contains('\n'), "{text:?}");
            let parsed: toml::Table = secret_file::decode(text.as_bytes()).unwrap().parse().unwrap();
            let lists: Vec<_> = parsed.iter().filter(|(key, _)| key.eq_ignore_ascii_case("rules")).collect();
            assert_eq!(lists.iter().map(|(_, it)| it.as_array().unwrap().len()).collect::<Vec<_>>(), [count]);
        }
    }

    #[test]
    fn utf_16_stays_utf_16() {
        let text = "\u{feff}# é\r\n";
        let expected = String::from_utf8(amended(text.as_bytes()).unwrap()).unwrap();
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let encode = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
            assert_eq!(amended(&encode(text)).unwrap(), encode(&expected));
        }
    }

    #[test]
    fn a_lone_table_of_rules_is_refused() {
        assert_eq!(amended(b"[rules]\ntables = ['a']\n").unwrap_err().code, Code::BadValue);
    }

    #[test]
    fn an_edit_during_the_scan_is_not_overwritten() {
        let edited = tempfile::NamedTempFile::new().unwrap();
        let file = ConfigFile::read(edited.path()).unwrap();
        fs::write(edited.path(), "# mine").unwrap();
        assert!(file.replace(b"# walmask's").is_err());
        assert_eq!(fs::read(edited.path()).unwrap(), b"# mine");
    }
}
