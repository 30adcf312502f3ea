//! Bounds the audit trail. Each kind of line has its own share, so no number of runs pushes out an accepted change.

use std::path::Path;
use std::{fs, io};

use walmask_core::stored;
use walmask_io::durable;

use super::{Entry, Event, Line, file};

/// A kind that is over its share of bytes keeps the newest half of that.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Runs,
    ReloadsAndResyncs,
    Accepted,
    Unreadable,
}

const SHARES: [(Kind, usize); 4] = [
    (Kind::Runs, 512 << 10),
    (Kind::ReloadsAndResyncs, 256 << 10),
    (Kind::Accepted, 16 << 20),
    (Kind::Unreadable, 256 << 10),
];
/// A smaller file is not even read.
const SMALL: u64 = 512 << 10;

fn kind(line: &Line) -> Option<Kind> {
    match line.entry.as_ref().map(|entry| &entry.event) {
        Some(Event::Started { .. } | Event::Ended { .. } | Event::ReloadRefused { .. }) => Some(Kind::Runs),
        Some(Event::Reloaded { .. } | Event::Resync { .. }) => Some(Kind::ReloadsAndResyncs),
        Some(Event::Accepted { .. }) => Some(Kind::Accepted),
        Some(Event::Trimmed { .. }) => None,
        None => Some(Kind::Unreadable),
    }
}

/// Replaces the file in one step, if a kind is over its share.
pub fn trim(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.len() <= SMALL {
        return Ok(());
    }
    let all = file::read(path)?;
    let mut is_kept: Vec<_> = all.iter().map(|line| kind(line).is_some()).collect();
    let (mut lines, mut accepted) = (0, 0);
    for (own, share) in SHARES {
        let of_kind = || all.iter().enumerate().filter(|(_, line)| kind(line) == Some(own));
        let mut bytes: usize = of_kind().map(|(_, line)| line.bytes.len() + 1).sum();
        let wanted = if bytes > share { share / 2 } else { share };
        // The newest line stays, whatever its size.
        for (index, line) in of_kind().take(of_kind().count().saturating_sub(1)) {
            if bytes <= wanted {
                break;
            }
            (bytes, is_kept[index]) = (bytes - line.bytes.len() - 1, false);
            (lines, accepted) = (lines + 1, accepted + u64::from(own == Kind::Accepted));
        }
    }
    if lines == 0 {
        return Ok(());
    }
    for entry in all.iter().filter_map(|line| line.entry.as_ref()) {
        if let Event::Trimmed { lines: earlier, accepted: earlier_accepted } = entry.event {
            (lines, accepted) = (earlier.saturating_add(lines), earlier_accepted.saturating_add(accepted));
        }
    }
    let note = stored::encode_line(&Entry::now(Event::Trimmed { lines, accepted }))?;
    let kept =
        all.iter().zip(is_kept).filter(|(_, is_kept)| *is_kept).flat_map(|(line, _)| [&*line.bytes, b"\n"]);
    let content: Vec<&[u8]> = [&*note].into_iter().chain(kept).collect();
    durable::save_parts(path, [Ok(content.concat())])
}
