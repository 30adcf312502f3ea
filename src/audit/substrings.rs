//! A suffix automaton: it is built in linear time, and then finds any stretch of its text in that stretch's own time.

const ROOT: u32 = 0;
const NONE: u32 = u32::MAX;
/// It takes up to 60 bytes of memory for each.
const MOST_BYTES: usize = 2 << 20;

pub struct Substrings {
    states: Vec<State>,
    edges: Vec<Edge>,
}

/// Stands for the stretches that end at the same places.
struct State {
    longest: u32,
    /// The state of their longest suffix that also ends elsewhere.
    suffix: u32,
    first_edge: u32,
}

#[derive(Clone, Copy)]
struct Edge {
    byte: u8,
    to: u32,
    /// Of the same state.
    next: u32,
}

impl Substrings {
    /// Of the first [`MOST_BYTES`] of a text.
    pub fn of(text: impl Iterator<Item = u8>) -> Self {
        let mut all = Self { states: Vec::new(), edges: Vec::new() };
        let root = all.add_state(0, NONE);
        text.take(MOST_BYTES).fold(root, |whole, byte| all.extend(whole, byte));
        all
    }

    /// How many bytes at the start of `other` are in the text.
    pub fn longest_prefix(&self, other: &[u8]) -> usize {
        let mut state = ROOT;
        other.iter().map_while(|&byte| self.edge(state, byte).map(|edge| state = self.edges[edge].to)).count()
    }

    /// Takes the state of the whole text so far, and gives that of the longer one.
    fn extend(&mut self, whole: u32, byte: u8) -> u32 {
        let longer = self.add_state(self.state(whole).longest + 1, ROOT);
        let mut suffix = whole;
        let target = loop {
            if suffix == NONE {
                return longer;
            }
            if let Some(edge) = self.edge(suffix, byte) {
                break self.edges[edge].to;
            }
            self.add_edge(suffix, byte, longer);
            suffix = self.state(suffix).suffix;
        };
        let longest = self.state(suffix).longest + 1;
        if self.state(target).longest == longest {
            self.states[longer as usize].suffix = target;
            return longer;
        }
        // Only the target's shorter stretches end here too, so they get a state of their own.
        let shorter = self.add_state(longest, self.state(target).suffix);
        let mut edge = self.state(target).first_edge;
        while let Some(&Edge { byte, to, next }) = self.edges.get(edge as usize) {
            self.add_edge(shorter, byte, to);
            edge = next;
        }
        while suffix != NONE
            && let Some(edge) = self.edge(suffix, byte).filter(|&edge| self.edges[edge].to == target)
        {
            self.edges[edge].to = shorter;
            suffix = self.state(suffix).suffix;
        }
        self.states[target as usize].suffix = shorter;
        self.states[longer as usize].suffix = shorter;
        longer
    }

    fn state(&self, state: u32) -> &State {
        &self.states[state as usize]
    }

    fn edge(&self, state: u32, byte: u8) -> Option<usize> {
        let mut edge = self.state(state).first_edge as usize;
        while self.edges.get(edge)?.byte != byte {
            edge = self.edges[edge].next as usize;
        }
        Some(edge)
    }

    fn add_state(&mut self, longest: u32, suffix: u32) -> u32 {
        self.states.push(State { longest, suffix, first_edge: NONE });
        self.states.len() as u32 - 1
    }

    fn add_edge(&mut self, state: u32, byte: u8, to: u32) {
        let next = std::mem::replace(&mut self.states[state as usize].first_edge, self.edges.len() as u32);
        self.edges.push(Edge { byte, to, next });
    }
}

#[cfg(test)]
mod tests {
    use super::Substrings;

    #[test]
    fn it_agrees_with_a_plain_search_on_all_short_texts() {
        let texts: Vec<_> = (1..256).map(|bits| format!("{bits:b}").split_off(1)).collect();
        for text in &texts {
            let substrings = Substrings::of(text.bytes());
            for other in &texts {
                let expected = (0..=other.len()).rfind(|&end| text.contains(&other[..end]));
                assert_eq!(Some(substrings.longest_prefix(other.as_bytes())), expected, "{other} in {text}");
            }
        }
    }
}
