//! How a value is written, whatever it says.

use std::sync::LazyLock;

use regex::RegexSet;

use crate::discover::names::is_known_word;

/// From this many words on, a value is prose.
const PROSE_WORDS: usize = 6;
const SHORTEST_RANDOM: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// Too short for a phone or account number.
    Number,
    LongNumber,
    Uuid,
    /// A time, a version, a colour, a media type, a locale or a time zone.
    Technical,
    /// A file's place by its digest: `c4/c4ca4238a0b92382`.
    DigestPath,
    /// A number after a prefix: `INV-2024-17`.
    Serial,
    /// A token, a digest or a generated id.
    Random,
    /// As programs spell a constant: `in_progress`, `EUR`, `A4`.
    Word,
    /// A few words, as in a label or a name.
    Phrase,
    Prose,
    Other,
}

/// The first that matches the whole value counts.
const FORMS: &[(Form, &str)] = &[
    (Form::Number, r"-?\d{1,6}(\.\d+)?%?"),
    (Form::LongNumber, r"-?\d+(\.\d+)?"),
    (Form::Uuid, r"[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"),
    (
        Form::Technical,
        r"\d{4}-\d\d-\d\d[T\ ][\d:.]+(Z|[-+][\d:]+)? | \d\d:\d\d(:\d\d)? | v?\d+(\.\d+){2} | \d+x\d+ | \#[[:xdigit:]]{3,8}
        | (application|audio|font|image|text|video)/[-+.a-z\d]+ | [a-z]{2}[-_][A-Z]{2}
        | (Africa|America|Asia|Atlantic|Australia|Etc|Europe|Pacific)/[-+/\w]+",
    ),
    (Form::DigestPath, r"([[:xdigit:]]{2,3}/)+[[:xdigit:]]{16,}"),
    (Form::Word, r"[a-z]{1,20}([-_][a-z]{1,20}){0,4} | [A-Z]{1,20}(_[A-Z]{1,20}){0,4} | [[:alnum:]]{1,3}"),
    (Form::Serial, r"[A-Za-z]+[-_/\#]?\d[-/\d]*"),
];

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    let sources = FORMS.iter().map(|(_, source)| format!("(?x-u)^({source})$"));
    RegexSet::new(sources).expect("the built-in patterns are valid")
});

impl Form {
    pub fn of(value: &str) -> Self {
        if value.split_whitespace().nth(PROSE_WORDS - 1).is_some() {
            return Self::Prose;
        }
        match PATTERNS.matches(value).iter().next().map(|index| FORMS[index].0) {
            Some(Self::Serial) if !has_serial_prefix(value) => Self::Other,
            Some(form) => form,
            None if is_random(value) => Self::Random,
            None if value.chars().all(|c| c.is_alphabetic() || " -_'&".contains(c)) => Self::Phrase,
            None => Self::Other,
        }
    }
}

/// Tells `ORD-84` and `user_84` from `jsmith84`.
fn has_serial_prefix(value: &str) -> bool {
    let prefix = value.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    prefix.len() <= 2 || prefix.len() <= 4 && !prefix.contains(char::is_lowercase) || is_known_word(prefix)
}

/// Words with a number in them turn between letters and digits once or twice, and random text does all the time.
fn is_random(value: &str) -> bool {
    let bytes = value.as_bytes();
    let turns = bytes.iter().zip(bytes.iter().skip(1)).filter(|(before, after)| {
        before.is_ascii_digit() != after.is_ascii_digit()
            || before.is_ascii_lowercase() && after.is_ascii_uppercase()
    });
    bytes.len() >= SHORTEST_RANDOM
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_+/=".contains(byte))
        && (bytes.iter().all(u8::is_ascii_hexdigit) || turns.count() * 5 >= bytes.len())
}
