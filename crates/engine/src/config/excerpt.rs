//! The lines of a config file that hold its rules, references and named masks, as they are written.
//!
//! The rest of the file may hold the key or a password, so none of it is kept.

use std::collections::BTreeSet;
use std::path::Path;

use walmask_core::diagnostic::{Failure, Result};
use walmask_io::secret_file::{self, unreadable};
use walmask_mask::Keyring;

use super::document::{self, Node, Value};
use super::expand::{expand, has_reference};
use super::statements::{Form, Statement, statements};

pub const BYTE_ORDER_MARK: char = '\u{feff}';

pub struct Excerpt {
    /// As diagnostics name the file.
    pub file: String,
    /// In file order. New tables can be appended to the last.
    pub passages: Vec<Passage>,
    pub line_ending: &'static str,
    /// Each string that refers to a variable or a file, and what it expands to.
    pub expansions: Vec<(String, String)>,
    /// Of the whole file, without its secrets.
    pub(super) digest: String,
}

/// Consecutive lines, each with the file's own ending.
#[derive(Default)]
pub struct Passage {
    /// How many lines of the file come before it.
    pub start: usize,
    pub lines: Vec<String>,
    /// The next line, if that may be shown as the context of a diff.
    pub follower: Option<String>,
    pub ends_file: bool,
    /// Whether it begins before the file's first header, where a key is at the top level.
    pub is_at_top: bool,
    /// Whether a header may be added to it without capturing the keys that follow.
    pub takes_tables: bool,
}

/// A file's content and its excerpt. Both come from one reading, so they agree.
pub(super) fn load(path: &Path) -> Result<(Node, Excerpt)> {
    parse(path, &secret_file::read_bytes(path).map_err(|error| unreadable(path, &error))?)
}

/// Those of the files that a failure points to, for a config that did not load. An unreadable file has none.
pub(crate) fn of_failure(failure: &Failure) -> Vec<Excerpt> {
    let files: BTreeSet<_> = failure.errors().filter_map(|it| Some(&*it.place.as_ref()?.file)).collect();
    files.into_iter().filter_map(|file| Some(load(Path::new(file)).ok()?.1)).collect()
}

/// Like [`load`], for a file that has or would have these bytes.
pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<(Node, Excerpt)> {
    let text = secret_file::to_text(bytes).map_err(|error| unreadable(path, &error))?;
    let root = document::parse(&path.display().to_string(), &text)?;
    let mut excerpt = Excerpt::of(root.place.file.to_string(), &text, str::from_utf8(bytes).unwrap_or(&text));
    excerpt.note_expansions(&root, path.parent().unwrap_or(Path::new("")));
    excerpt.digest = super::digest::of_file(&root);
    Ok((root, excerpt))
}

pub(super) fn is_rules_key(key: &str) -> bool {
    ["rules", "references", "masks"].iter().any(|it| key.eq_ignore_ascii_case(it))
}

/// A line of a passage without its line ending or byte order mark.
pub fn bare(line: &str) -> &str {
    line.trim_start_matches(BYTE_ORDER_MARK).trim_end_matches(['\r', '\n'])
}

/// False for what could be a setting, a URL or a key, also if it is commented out.
fn is_harmless(line: &str) -> bool {
    let is_long = |word: &str| word.len() >= Keyring::SHORTEST;
    !line.contains('=') && !line.contains("://") && !line.split_whitespace().any(is_long)
}

impl Excerpt {
    /// `text` is the file decoded, and `stored` the same with its byte order mark and carriage returns.
    pub fn of(file: String, text: &str, stored: &str) -> Self {
        let lines: Vec<_> = stored.split_inclusive('\n').collect();
        let statements = statements(text);
        let first_header = statements.iter().position(|it| it.form == Form::Header);
        let shown = shown(&statements, text);

        let (mut passages, mut next) = (Vec::new(), 0);
        for run in shown.chunk_by(PartialEq::eq) {
            let first = next;
            next += run.len();
            if !run[0] {
                continue;
            }
            let (start, end) = (statements[first].lines.start, statements[next - 1].lines.end);
            let following = statements[next..].iter().find(|it| !it.is_filler());
            passages.push(Passage {
                start,
                lines: lines.get(start..end).unwrap_or_default().iter().map(|&it| it.to_owned()).collect(),
                follower: lines.get(end).filter(|line| is_harmless(line)).map(|&line| line.to_owned()),
                ends_file: end >= lines.len(),
                is_at_top: first_header.is_none_or(|header| first <= header),
                takes_tables: following.is_none_or(|it| it.form == Form::Header),
            });
        }
        if passages.last().is_none_or(|last| !last.takes_tables) {
            let start = lines.len();
            passages.push(Passage { start, ends_file: true, takes_tables: true, ..Passage::default() });
        }
        let is_crlf = lines.first().is_some_and(|line| line.ends_with("\r\n"));
        let line_ending = if is_crlf { "\r\n" } else { "\n" };
        Self { file, passages, line_ending, expansions: Vec::new(), digest: String::new() }
    }

    /// The passages as one TOML text.
    pub fn text(&self) -> String {
        self.passages.iter().flat_map(|passage| &passage.lines).flat_map(|line| [bare(line), "\n"]).collect()
    }

    /// `root` is the file's content, and `folder` what its paths are relative to.
    fn note_expansions(&mut self, root: &Node, folder: &Path) {
        let Value::Table(entries) = &root.value else { return };
        let mut nodes: Vec<_> =
            entries.iter().filter(|(key, _)| is_rules_key(key)).map(|(_, it)| it).collect();
        while let Some(node) = nodes.pop() {
            match &node.value {
                Value::Text(written) if has_reference(written) => {
                    self.expansions.extend(expand(written, folder).map(|it| (written.to_string(), it)));
                }
                _ => nodes.extend(node.children()),
            }
        }
    }
}

/// For each statement, whether it belongs to a rule, a reference or a mask, or is a comment that leads up to one.
fn shown(statements: &[Statement<'_>], text: &str) -> Vec<bool> {
    let mut shown = vec![false; statements.len()];
    let (mut table, mut gap_start, mut has_shown) = (None, 0, false);
    for (index, statement) in statements.iter().enumerate().filter(|(_, it)| !it.is_filler()) {
        table = Some(statement.key).filter(|_| statement.form == Form::Header).or(table);
        let gap = std::mem::replace(&mut gap_start, index + 1)..index;
        if !is_rules_key(table.unwrap_or(statement.key)) {
            continue;
        }
        let is_harmless_from =
            |from: usize| statements[from..index].iter().all(|it| is_harmless(&text[it.bytes.clone()]));
        let is_inside_table = table.is_some() && statement.form == Form::Pair;
        let follows_shown = gap.start == 0 || shown[gap.start - 1];
        let from = if is_inside_table || follows_shown && is_harmless_from(gap.start) {
            gap.start
        } else {
            // Comments above the last blank line may be about the setting before them.
            let blank = gap.rev().find(|&it| statements[it].form == Form::Blank);
            blank.filter(|&it| is_harmless_from(it)).map_or(index, |it| it + usize::from(!has_shown))
        };
        shown[from..=index].fill(true);
        has_shown = true;
    }
    shown
}

#[cfg(test)]
impl Excerpt {
    fn of_file(stored: &str) -> Self {
        let text = secret_file::decode(stored.as_bytes()).unwrap();
        Self::of("config.toml".to_owned(), &text, stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_kept_and_a_sink_s_key_beside_it_is_not() {
        let excerpt = Excerpt::of_file(
            "[[references]]\nfrom = 'a'\n[[sinks]]\nkey = 'SECRET'\n# key = 'SECRET'\n[[references]]\n\
             [[sinks]]\nkey_command = [\n'SECRET']\n[[rules]]\nsinks = ['a']\n",
        );
        assert_eq!(excerpt.text(), "[[references]]\nfrom = 'a'\n[[references]]\n[[rules]]\nsinks = ['a']\n");
    }

    #[test]
    fn only_rules_masks_and_their_comments_are_kept() {
        let excerpt = Excerpt::of_file(
            "masks.a = { with = 'hash' }\nsource = { url = 'SECRET' }\n[masking]\nkey = 'SECRET'\n# was SECRET\n\n\
             # People\n[[Rules]]\n# ids = fine\nkeep = ['id']\n# url = 'SECRET'\n\n# Orders\n[[rules]]\n\
             [[sinks]]\nurl = '''\n[[rules]]\nSECRET'''\n# postgres://SECRET\n[[rules.mask]]\nwith = 'a'",
        );
        assert_eq!(
            excerpt.text(),
            "masks.a = { with = 'hash' }\n\n# People\n[[Rules]]\n# ids = fine\nkeep = ['id']\n\n# Orders\n\
             [[rules]]\n[[rules.mask]]\nwith = 'a'\n"
        );
        let followers: Vec<_> = excerpt.passages.iter().map(|it| it.follower.as_deref()).collect();
        assert_eq!(followers, [None, None, Some("[[sinks]]\n"), None]);
    }
}
