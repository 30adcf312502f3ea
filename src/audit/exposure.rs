//! Tells what is still raw in a column's result from what its masks made, since a fake is no personal data.

use std::collections::HashSet;

use walmask_core::policy::{Fate, Plan};

use super::parts::{Part, Role};
use super::substrings::Substrings;

/// Shorter stretches are in any text by chance.
const SHORTEST_FRAGMENT: usize = 3;

/// How much of a column's raw data can be in its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exposure {
    Nothing,
    /// Whole values or parts, in some rows or at some paths.
    Parts,
    /// Any stretch of its masks' inputs.
    Fragments,
    All,
}

impl Exposure {
    pub fn of(plan: &Plan, column: usize) -> Self {
        let mut steps = plan.steps.iter().filter(|step| step.outputs.contains(&Some(column)));
        match plan.fates[column] {
            Fate::Keep => Self::All,
            // What a plugin does is not known.
            Fate::Mask
                if steps.any(|it| {
                    it.rule.passes_text() || it.rule.mask.plugin.is_some() || it.rule.mask.name == "partial"
                }) =>
            {
                Self::Fragments
            }
            Fate::Mask if plan.is_partly_raw(column) => Self::Parts,
            _ => Self::Nothing,
        }
    }

    /// The raw ones among the parts of a result. `raw` are the column's own, and `inputs` those that its masks read.
    pub fn raw_parts<'a>(
        self,
        result: Vec<Part>,
        raw: &[Part],
        inputs: impl Iterator<Item = &'a Part>,
    ) -> Vec<Part> {
        if self == Self::All {
            return result;
        }
        let raw: HashSet<_> = raw.iter().collect();
        let (mut unchanged, changed): (Vec<_>, Vec<_>) =
            result.into_iter().partition(|part| raw.contains(part));
        if self == Self::Fragments && !changed.is_empty() {
            let inputs = Substrings::of(inputs.flat_map(|part| part.text.bytes().chain([0])));
            for Part { place, text, .. } in changed {
                let fragments = fragments(&text, &inputs).into_iter();
                unchanged.extend(fragments.map(|text| Part {
                    place,
                    role: Role::Fragment,
                    text: text.to_owned(),
                }));
            }
        }
        unchanged
    }
}

/// The longest stretches of whole words and signs that are in `raw` too, from left to right.
fn fragments<'a>(text: &'a str, raw: &Substrings) -> Vec<&'a str> {
    let mut is_in_word = false;
    let starts = text.char_indices().filter(|(_, character)| {
        let is_letter = character.is_ascii_alphanumeric();
        !(std::mem::replace(&mut is_in_word, is_letter) && is_letter)
    });
    let edges: Vec<_> = starts.map(|(at, _)| at).chain([text.len()]).collect();
    let (mut fragments, mut rest) = (Vec::new(), &edges[..]);
    while let [start, ends @ ..] = rest {
        let raw_end = start + raw.longest_prefix(&text.as_bytes()[*start..]);
        let count = ends.iter().take_while(|&&end| end <= raw_end).count();
        if let Some(&end) = ends[..count].last() {
            // What a mask leaves of an address, `@corp.test`, would pass for an account's name.
            let fragment = text[*start..end].trim().trim_start_matches('@');
            fragments.extend(Some(fragment).filter(|it| it.len() >= SHORTEST_FRAGMENT));
        }
        rest = &rest[count.max(1)..];
    }
    fragments
}

#[cfg(test)]
mod tests {
    use super::{Substrings, fragments};

    #[test]
    fn only_what_a_mask_passed_over_is_a_fragment() {
        for (raw, result, expected) in [
            ("to=ada@x.test;pin=1234", "to=ada@x.test;pin=***", &["to=ada@x.test;pin="][..]),
            ("Mail a@x.test or Zoë Lee", "Mail [EMAIL] or Zoë Lee", &["Mail", "or Zoë Lee"]),
            ("ada@corp.test", "zed@corp.test", &["corp.test"]),
            ("+1 (555) 010-4477", "+1 (893) 262-4244", &["+1 ("]),
            ("Ada", "", &[]),
        ] {
            assert_eq!(fragments(result, &Substrings::of(raw.bytes())), expected);
        }
    }

    #[test]
    fn a_fragment_is_found_at_the_end_of_the_longest_skeleton() {
        let [raw, result] = ["ab cd, ", "xx xx, "].map(|words| words.repeat(37_000) + "ada@x.test");
        assert_eq!(fragments(&result, &Substrings::of(raw.bytes())), [", ada@x.test"]);
    }
}
