//! Rewrites a JSON document token by token, so that its order, its spacing and its kept numbers stay as they are.

use serde_json::Value;
use serde_json::value::RawValue;

use super::Rewriter;

const LONGEST_FIELD_NAME: usize = 48;
/// Fewer digits than a phone number has.
const LONGEST_KEPT_NUMBER: usize = 6;
/// A key's step in a path that no option can name.
const UNNAMED: &str = "?";

pub fn is_valid(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok()
}

/// Whether `skeleton` takes this key for part of a document's structure.
pub fn is_field_name(key: &str) -> bool {
    (1..=LONGEST_FIELD_NAME).contains(&key.len())
        && key.bytes().filter(u8::is_ascii_digit).count() <= 2
        && key
            .trim_start_matches('@')
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-$".contains(&byte))
}

/// The length of the token that `rest` starts with. `rest` is the end of a valid document.
fn token_length(rest: &str) -> usize {
    let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let bytes = rest.as_bytes();
    if !rest.starts_with('"') {
        return bytes.iter().take_while(|byte| is_bare(byte)).count().max(1);
    }
    let mut end = 1;
    while let Some(&byte) = bytes.get(end).filter(|&&byte| byte != b'"') {
        end += if byte == b'\\' { 2 } else { 1 };
    }
    (end + 1).min(rest.len())
}

/// Half a surrogate pair is valid in `json`, and is no string.
fn decode(token: &str) -> String {
    serde_json::from_str(token).unwrap_or_default()
}

fn encode(text: String, out: &mut String) {
    out.push_str(&Value::String(text).to_string());
}

impl Rewriter<'_> {
    /// `document` is valid.
    pub(super) fn json(&self, document: &str, path: &str, encodings: usize, out: &mut String) {
        let (mut rest, mut path) = (document, path.to_owned());
        // For each object that is open, the length of its own path.
        let mut objects = Vec::new();
        while !rest.is_empty() {
            let (token, after) = rest.split_at(token_length(rest));
            rest = after;
            match token.as_bytes()[0] {
                b'{' => {
                    objects.push(path.len());
                    out.push('{');
                }
                b'}' => {
                    path.truncate(objects.pop().unwrap_or_default());
                    out.push('}');
                }
                b'"' if rest.trim_ascii_start().starts_with(':') => {
                    path.truncate(objects.last().copied().unwrap_or_default());
                    self.member(token, &mut path, out);
                }
                b'"' => self.string(token, &path, encodings, out),
                b't' if !self.keeps_number(token, &path) => out.push_str("false"),
                b'-' | b'0'..=b'9' if !self.keeps_number(token, &path) => out.push('0'),
                _ => out.push_str(token),
            }
        }
    }

    /// Writes a key, and extends its object's path by it.
    fn member(&self, token: &str, path: &mut String, out: &mut String) {
        let key = decode(token);
        let stays = is_field_name(&key) && !self.paths.hide_keys.contains(path);
        path.extend([".", if stays { &key } else { UNNAMED }]);
        if stays {
            return out.push_str(token);
        }
        let mut other = String::new();
        self.plain(&key, &mut other);
        encode(other, out);
    }

    fn string(&self, token: &str, path: &str, encodings: usize, out: &mut String) {
        let text = decode(token);
        let name = path.rsplit_once('.').map_or("", |(_, name)| name);
        if self.paths.keep.contains(path)
            || is_field_name(&text) && self.paths.keep.contains(&format!("$..{name}"))
        {
            return out.push_str(token);
        }
        let mut other = String::new();
        self.text(&text, path, encodings + 1, &mut other);
        encode(other, out);
    }

    fn keeps_number(&self, token: &str, path: &str) -> bool {
        let digits = token.trim_start_matches('-');
        let is_small =
            digits.len() <= LONGEST_KEPT_NUMBER && digits.bytes().all(|byte| byte.is_ascii_digit());
        self.paths.keep.contains(path)
            || (is_small || token == "true") && self.paths.keep_numbers.contains(path)
    }
}
