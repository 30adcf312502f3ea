//! From edited rules to a patch of the file that they came from, with no other line of it as context.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use similar::{Algorithm, ChangeTag, DiffOp, DiffTag, capture_diff_slices_deadline};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_engine::config::excerpt::{BYTE_ORDER_MARK, Excerpt, Passage, bare};
use walmask_engine::config::statements::{Form, statements};

const CONTEXT: usize = 3;

/// For `patch -p1` or `git apply` in `folder`. It is empty if nothing differs.
pub fn unified(excerpt: &Excerpt, folder: &Path, edited: &str, deadline: Instant) -> Result<String> {
    let (mut hunks, mut shift) = (String::new(), 0);
    for (passage, lines) in excerpt.passages.iter().zip(distribute(excerpt, edited, deadline)?) {
        if passage.lines.iter().map(|line| bare(line)).eq(lines.iter().copied()) {
            continue;
        }
        let mut lines: Vec<_> = lines.iter().map(|line| format!("{line}{}", excerpt.line_ending)).collect();
        match (passage.lines.first(), lines.first_mut()) {
            (Some(old), Some(new)) if old.starts_with(BYTE_ORDER_MARK) => new.insert(0, BYTE_ORDER_MARK),
            // The file's last line may lack its break.
            (None, _) => lines.insert(0, excerpt.line_ending.to_owned()),
            _ => {}
        }
        hunks += &hunks_of(passage, &lines, shift, deadline);
        shift += lines.len() as isize - passage.lines.len() as isize;
    }
    if hunks.is_empty() {
        return Ok(hunks);
    }
    let path = Path::new(&excerpt.file);
    let name = |side: &str| match format!("{side}/{}", path.strip_prefix(folder).unwrap_or(path).display()) {
        name if name.contains(['"', '\\', '\t', '\n']) => format!("{name:?}"),
        name if name.contains(' ') => name + "\t",
        name => name,
    };
    Ok(format!("--- {}\n+++ {}\n{hunks}", name("a"), name("b")))
}

fn compare<T: Eq + std::hash::Hash>(old: &[T], new: &[T], deadline: Instant) -> Vec<DiffOp> {
    capture_diff_slices_deadline(Algorithm::Patience, old, new, Some(deadline))
}

/// The edited lines of each passage. Other sections lie between passages, so a table must go whole to one of them.
fn distribute<'a>(excerpt: &Excerpt, edited: &'a str, deadline: Instant) -> Result<Vec<Vec<&'a str>>> {
    let passages = &excerpt.passages;
    let numbered = passages.iter().enumerate();
    let (homes, old): (Vec<_>, Vec<_>) =
        numbered.flat_map(|(home, it)| it.lines.iter().map(move |line| (home, bare(line)))).unzip();
    let new: Vec<_> = edited.lines().collect();
    let mut former_homes = vec![None; new.len()];
    for (tag, old, new) in compare(&old, &new, deadline).iter().map(DiffOp::as_tag_tuple) {
        old.zip(new)
            .filter(|_| tag == DiffTag::Equal)
            .for_each(|(old, new)| former_homes[new] = Some(homes[old]));
    }

    let (mut shares, mut home, mut start) = (vec![Vec::new(); passages.len()], 0, 0);
    for (form, end) in blocks(edited) {
        let mut votes = BTreeMap::<_, usize>::new();
        former_homes[start..end].iter().flatten().for_each(|&home| *votes.entry(home).or_default() += 1);
        let wanted = votes.into_iter().max_by_key(|&(_, votes)| votes).map_or(home, |(it, _)| it.max(home));
        home = match form {
            Form::Pair => (0..=wanted).rfind(|&it| passages[it].is_at_top).ok_or_else(needs_headers)?,
            _ => (wanted..passages.len()).find(|&it| passages[it].takes_tables).unwrap_or(wanted),
        };
        shares[home].extend(&new[start..end]);
        start = end;
    }
    shares[home].extend(&new[start..]);
    Ok(shares)
}

/// Each table or top-level pair, and the line that it ends before. Comments go with what follows them.
fn blocks(text: &str) -> Vec<(Form, usize)> {
    let mut blocks = Vec::new();
    for statement in statements(text).into_iter().filter(|it| !it.is_filler()) {
        match (blocks.last_mut(), statement.form) {
            (Some((Form::Header, end)), Form::Pair) => *end = statement.lines.end,
            (_, form) => blocks.push((form, statement.lines.end)),
        }
    }
    blocks
}

fn needs_headers() -> Diagnostic {
    let message = "in the file, a key above the first header here would fall into another section";
    Diagnostic::error(Code::BadValue, message, "write it under [[rules]], [[references]] or [masks.NAME]")
}

/// `shift` is how many lines the earlier passages have gained.
fn hunks_of(passage: &Passage, new: &[String], shift: isize, deadline: Instant) -> String {
    let old = &passage.lines[..];
    let mut lines: Vec<(ChangeTag, &str)> = Vec::new();
    for (tag, from, to) in compare(old, new, deadline).iter().map(DiffOp::as_tag_tuple) {
        let is_equal = tag == DiffTag::Equal;
        let of_old = if is_equal { ChangeTag::Equal } else { ChangeTag::Delete };
        lines.extend(old[from].iter().map(|line| (of_old, line.as_str())));
        lines.extend(new[to].iter().filter(|_| !is_equal).map(|line| (ChangeTag::Insert, line.as_str())));
    }
    lines.extend(passage.follower.as_deref().map(|line| (ChangeTag::Equal, line)));

    let changed: Vec<_> = (0..lines.len()).filter(|&it| lines[it].0 != ChangeTag::Equal).collect();
    let mut text = String::new();
    for run in changed.chunk_by(|one, next| next - one <= 2 * CONTEXT + 1) {
        let (first, last) = (run[0], run[run.len() - 1]);
        let after = CONTEXT.min(lines.len() - last - 1);
        // With more context before a hunk than after it, `patch` looks for it at the end of the file.
        let before = first.min(if passage.ends_file { CONTEXT } else { after });
        let (earlier, hunk) = (&lines[..first - before], &lines[first - before..=last + after]);
        let range = |without: ChangeTag, start: usize| {
            let count = |lines: &[(ChangeTag, &str)]| lines.iter().filter(|it| it.0 != without).count();
            format!("{},{}", start + count(earlier) + usize::from(count(hunk) > 0), count(hunk))
        };
        let new_start = passage.start.saturating_add_signed(shift);
        text += &format!(
            "@@ -{} +{} @@\n",
            range(ChangeTag::Insert, passage.start),
            range(ChangeTag::Delete, new_start)
        );
        for (tag, line) in hunk {
            text += &format!("{tag}{line}");
            text.extend((!line.ends_with('\n')).then_some("\n\\ No newline at end of file\n"));
        }
    }
    text
}

#[cfg(test)]
mod tests;
