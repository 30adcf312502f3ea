//! Masks that replace parts of a text and keep the rest.

mod scrub;

use regex::{Regex, RegexBuilder};
use walmask_sdk::{Error, Kind, Mask, Result, Setup};

use crate::columns::{cut, refuse_nul, required, unpadded};

const DEFAULT_REPLACEMENT: &str = "***";
/// Bounds the memory of one compiled pattern, and with it the time for each byte of text.
const PATTERN_BYTES: usize = 4 << 20;

pub fn bind_regex(setup: &mut Setup) -> Result<Mask> {
    let (pattern, replace) = options(setup)?;
    let pattern = required(setup, "pattern", pattern)?;
    let replace = replace.unwrap_or_else(|| DEFAULT_REPLACEMENT.to_owned());
    refuse_unknown_groups(&pattern, &replace)?;
    rewriting(setup, move |value, out| {
        if !replace.contains('$') {
            return replace_matches(&pattern, value, &replace, String::push_str, out);
        }
        let mut done = 0;
        for captures in pattern.captures_iter(value) {
            let found = captures.get_match();
            out.push_str(&value[done..found.start()]);
            captures.expand(&replace, out);
            done = found.end();
        }
        out.push_str(&value[done..]);
    })
}

pub fn bind_scrub(setup: &mut Setup) -> Result<Mask> {
    let (pattern, replace) = options(setup)?;
    rewriting(setup, move |value, out| {
        let replace = replace.as_deref();
        let scrub = |out: &mut String, text: &str| scrub::write(text, replace, out);
        match &pattern {
            Some(pattern) => {
                replace_matches(pattern, value, replace.unwrap_or(DEFAULT_REPLACEMENT), scrub, out)
            }
            None => scrub(out, value),
        }
    })
}

fn options(setup: &mut Setup) -> Result<(Option<Regex>, Option<String>)> {
    let pattern: Option<String> = setup.option("pattern")?;
    let replace: Option<String> = setup.option("replace")?;
    refuse_nul("replace", replace.as_deref().unwrap_or_default())?;
    if pattern.as_deref() == Some("") {
        return Err(Error::new("option `pattern` is empty, so it would hide nothing"));
    }
    let pattern =
        pattern.map(|pattern| RegexBuilder::new(&pattern).size_limit(PATTERN_BYTES).build()).transpose();
    let pattern = pattern.map_err(|error| {
        // The lines before the last quote the pattern, which may name the very thing to hide.
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::new(format!("option `pattern` is not a usable regular expression: {reason}"))
    })?;
    Ok((pattern, replace))
}

/// The regex crate would put nothing in place of a group that does not exist, as in `$1st`.
fn refuse_unknown_groups(pattern: &Regex, replace: &str) -> Result<()> {
    for reference in replace.split("$$").flat_map(|text| text.split('$').skip(1)) {
        let name = match reference.strip_prefix('{') {
            Some(braced) => braced.split_once('}').map(|(name, _)| name),
            None => reference.split(|next: char| next != '_' && !next.is_ascii_alphanumeric()).next(),
        };
        let Some(name) = name.filter(|name| !name.is_empty()) else { continue };
        let numbered = name.parse().is_ok_and(|number: usize| number < pattern.captures_len());
        if !numbered && !pattern.capture_names().any(|known| known == Some(name)) {
            return Err(Error::new(format!(
                "option `replace` names a group `{name}` that `pattern` lacks; write `${{1}}` before a letter, and `$$` for `$`"
            )));
        }
    }
    Ok(())
}

fn replace_matches(
    pattern: &Regex,
    value: &str,
    replace: &str,
    write_rest: impl Fn(&mut String, &str),
    out: &mut String,
) {
    let mut done = 0;
    for found in pattern.find_iter(value) {
        write_rest(out, &value[done..found.start()]);
        out.push_str(replace);
        done = found.end();
    }
    write_rest(out, &value[done..]);
}

fn rewriting(setup: &Setup, write: impl Fn(&str, &mut String) + Send + Sync + 'static) -> Result<Mask> {
    let padded = setup.text_value()?.is_padded();
    let output = setup.output()?;
    let length = output.length.filter(|_| output.kind() == Kind::Text);
    let mask = Mask::per_value(move |value, _, out| {
        let start = out.len();
        write(unpadded(value, padded), out);
        cut(out, start, length);
        Ok(())
    });
    Ok(mask.longest(length))
}
