//! Sorts more records than memory should hold, through a file without a name.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The bytes that are read of a run at once.
const BLOCK: u64 = 8 << 10;

/// Of records of `N` bytes.
pub struct Sorter<'a, const N: usize> {
    folder: &'a Path,
    run_length: usize,
    recent: Vec<[u8; N]>,
    file: Option<File>,
    runs: Vec<Range<u64>>,
}

impl<'a, const N: usize> Sorter<'a, N> {
    pub fn new(folder: &'a Path, run_length: usize) -> Self {
        Self { folder, run_length, recent: Vec::new(), file: None, runs: Vec::new() }
    }

    pub fn push(&mut self, record: [u8; N]) -> io::Result<()> {
        self.recent.push(record);
        if self.recent.len() < self.run_length {
            return Ok(());
        }
        self.recent.sort_unstable();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(self.folder)?),
        };
        file.write_all(self.recent.as_flattened())?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + (self.recent.len() * N) as u64);
        self.recent.clear();
        Ok(())
    }

    pub fn into_sorted(mut self) -> io::Result<Sorted<N>> {
        self.recent.sort_unstable_by(|one, other| other.cmp(one));
        let runs = self.runs.into_iter().map(|run| (run, Vec::new())).chain([(0..0, self.recent)]);
        let mut sorted = Sorted { file: self.file, runs: runs.collect(), heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }
}

pub struct Sorted<const N: usize> {
    file: Option<File>,
    /// What is left of each run: in the file, and before that in memory, from last to first.
    runs: Vec<(Range<u64>, Vec<[u8; N]>)>,
    heads: BinaryHeap<Reverse<([u8; N], usize)>>,
}

impl<const N: usize> Sorted<N> {
    fn advance(&mut self, run: usize) -> io::Result<()> {
        let (unread, block) = &mut self.runs[run];
        if let Some(file) = self.file.as_ref().filter(|_| block.is_empty()) {
            block.resize((unread.end - unread.start).min(BLOCK) as usize / N, [0; N]);
            file.read_exact_at(block.as_flattened_mut(), unread.start)?;
            unread.start += (block.len() * N) as u64;
            block.reverse();
        }
        self.heads.extend(block.pop().map(|record| Reverse((record, run))));
        Ok(())
    }

    pub fn peek(&self) -> Option<&[u8; N]> {
        self.heads.peek().map(|Reverse((record, _))| record)
    }

    pub fn pop(&mut self) -> io::Result<Option<[u8; N]>> {
        self.heads.pop().map(|Reverse((record, run))| self.advance(run).map(|()| record)).transpose()
    }
}
