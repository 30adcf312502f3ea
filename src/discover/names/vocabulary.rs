//! What the words in a name mean.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::discover::category::Category;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Personal { category: Category, ambiguous: bool },
    Name,
    OfAPerson,
    Person,
    Thing,
    Site,
    Attribute,
    Encoded,
    Filler,
}

static TERMS: LazyLock<HashMap<&str, Vec<Meaning>>> = LazyLock::new(|| {
    let mut terms: HashMap<_, Vec<_>> = HashMap::new();
    let mut section = "";
    for line in include_str!("vocabulary.txt").lines().filter(|line| !line.starts_with('#')) {
        if line.starts_with('[') {
            section = line.trim_matches(['[', ']']);
            continue;
        }
        for term in line.split_whitespace() {
            let meaning = section_meaning(section, term.ends_with('?'));
            terms.entry(term.trim_end_matches('?')).or_default().extend(meaning);
        }
    }
    terms
});

fn section_meaning(section: &str, ambiguous: bool) -> Option<Meaning> {
    let personal = |category| Meaning::Personal { category, ambiguous };
    Some(match section {
        "secret" => personal(Category::Secret),
        "pin" => personal(Category::Pin),
        "email" => personal(Category::Email),
        "card" => personal(Category::Card),
        "iban" => personal(Category::Iban),
        "ssn" => personal(Category::Ssn),
        "phone" => personal(Category::Phone),
        "ip" => personal(Category::Ip),
        "identifier" => personal(Category::Identifier),
        "full name" => personal(Category::FullName),
        "first name" => personal(Category::FirstName),
        "last name" => personal(Category::LastName),
        "username" => personal(Category::Username),
        "street" => personal(Category::Street),
        "postcode" => personal(Category::Postcode),
        "city" => personal(Category::City),
        "coordinates" => personal(Category::Coordinates),
        "birth date" => personal(Category::BirthDate),
        "pay" => personal(Category::Pay),
        "sensitive" => personal(Category::Sensitive),
        "demographic" => personal(Category::Demographic),
        "picture" => personal(Category::Picture),
        "free text" => personal(Category::FreeText),
        "name" => Meaning::Name,
        "of a person" => Meaning::OfAPerson,
        "person" => Meaning::Person,
        "thing" => Meaning::Thing,
        "site" => Meaning::Site,
        "attribute" => Meaning::Attribute,
        "encoded" => Meaning::Encoded,
        "filler" => Meaning::Filler,
        _ => return None,
    })
}

/// The meanings of a term or of its plural.
pub fn meanings(term: &str) -> &'static [Meaning] {
    let singular = |suffix| term.strip_suffix(suffix).filter(|stem: &&str| stem.len() > 2 || *stem == "ip");
    let spellings = [Some(term), singular("s"), singular("es").filter(|stem| stem.ends_with(['s', 'x']))];
    spellings.into_iter().flatten().find_map(|term| TERMS.get(term)).map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_term_has_a_meaning_and_can_be_matched() {
        for (term, meanings) in TERMS.iter() {
            assert!(!meanings.is_empty(), "{term} is in an unknown section");
            assert_eq!(super::super::words::split(term).concat(), *term);
        }
    }
}
