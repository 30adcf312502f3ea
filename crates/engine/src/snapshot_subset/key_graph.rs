//! The keys that are in a subset, and within a cycle, which rows wait on each.
//!
//! A cycle's rows are all added on trust. [`KeyGraph::settle`] then takes out those whose parent is missing, and all
//! that depend on them, in one step for each reference however long the chains are.

use walmask_core::diagnostic::Result;

use super::digest_map::{Digest, DigestMap};
use super::scratch::Scratch;

/// A parent's key, the offset of the row that refers to it, and the number of the edge before it with that parent.
const EDGE: usize = 32;
/// How many edges are followed between two chances for a signal to stop the command.
const EDGES_AT_ONCE: u64 = 1 << 14;

#[derive(Default)]
pub struct KeyGraph {
    /// For each key, how many rows have it, and the number of its last edge. Edges count from 1.
    keys: DigestMap,
    /// For each row of the open cycle, the number of its keys, which is 0 once it is out, and those keys.
    rows: Scratch,
    edges: Scratch,
}

impl KeyGraph {
    pub fn has(&self, key: &Digest) -> Result<bool> {
        Ok(self.keys.get(key)?[0] > 0)
    }

    /// Gives whether no other row has it.
    pub fn add_key(&mut self, key: &Digest) -> Result<bool> {
        Ok(self.keys.update(key, |[rows, edge]| [rows + 1, edge])?[0] == 0)
    }

    /// Has the row whose `keys` were just added stay only if all of `parents` do.
    pub fn make_dependent(&mut self, keys: &[Digest], parents: &[Digest]) -> Result<()> {
        if keys.is_empty() || parents.is_empty() {
            return Ok(());
        }
        let row = self.rows.append(&[&(keys.len() as u32).to_le_bytes(), keys.as_flattened()].concat())?;
        for parent in parents {
            let number = self.edges.length() / EDGE as u64 + 1;
            let [_, earlier] = self.keys.update(parent, |[rows, _]| [rows, number])?;
            self.edges.append(&[&parent[..], &row.to_le_bytes(), &earlier.to_le_bytes()].concat())?;
        }
        Ok(())
    }

    /// Ends a cycle, whose keys are final from then on.
    pub async fn settle(&mut self) -> Result<()> {
        // The last edges of the keys that have gone.
        let mut gone = Scratch::default();
        for number in 1..=self.edges.length() / EDGE as u64 {
            let (parent, row, _) = self.edge(number).await?;
            if !self.has(&parent)? {
                self.take_out(row, &mut gone)?;
            }
        }
        let mut followed = 0;
        while followed < gone.length() {
            let mut number = u64::from_le_bytes(gone.read(followed)?);
            followed += 8;
            while number > 0 {
                let (_, row, earlier) = self.edge(number).await?;
                self.take_out(row, &mut gone)?;
                number = earlier;
            }
        }
        (self.rows, self.edges) = Default::default();
        Ok(())
    }

    async fn edge(&self, number: u64) -> Result<(Digest, u64, u64)> {
        if number.is_multiple_of(EDGES_AT_ONCE) {
            tokio::task::yield_now().await;
        }
        let mut edge = [Digest::default(); 2];
        self.edges.read_into((number - 1) * EDGE as u64, edge.as_flattened_mut())?;
        let numbers = u128::from_le_bytes(edge[1]);
        Ok((edge[0], numbers as u64, (numbers >> 64) as u64))
    }

    fn take_out(&mut self, row: u64, gone: &mut Scratch) -> Result<()> {
        let keys = u32::from_le_bytes(self.rows.read(row)?);
        self.rows.write(row, &0u32.to_le_bytes())?;
        for offset in (row + 4..).step_by(size_of::<Digest>()).take(keys as usize) {
            let [rows, edge] = self.keys.update(&self.rows.read(offset)?, |[rows, edge]| [rows - 1, edge])?;
            if rows == 1 && edge > 0 {
                gone.append(&edge.to_le_bytes())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const KEYS: u8 = 120;

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        /// Under test, most of these graphs are too large for memory.
        #[test]
        fn the_largest_set_stays_whose_rows_have_all_their_parents(
            mut rows in vec((vec(0..KEYS, 1..3), vec(0..KEYS, 0..3)), 0..150),
        ) {
            let digest = |key: &u8| [key.wrapping_mul(101).wrapping_add(101); 16];
            let mut graph = KeyGraph::default();
            for (keys, parents) in &rows {
                let [keys, parents] = [keys, parents].map(|it| it.iter().map(digest).collect::<Vec<_>>());
                keys.iter().try_for_each(|key| graph.add_key(key).map(drop)).unwrap();
                graph.make_dependent(&keys, &parents).unwrap();
            }
            graph.settle().now_or_never().unwrap().unwrap();

            let has = |rows: &[(Vec<u8>, Vec<u8>)], key: &u8| rows.iter().any(|(keys, _)| keys.contains(key));
            while let Some(orphan) = rows.iter().position(|(_, parents)| !parents.iter().all(|it| has(&rows, it))) {
                rows.swap_remove(orphan);
            }
            for key in 0..KEYS {
                prop_assert_eq!(graph.has(&digest(&key)).unwrap(), has(&rows, &key));
            }
        }
    }
}
