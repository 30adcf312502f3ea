//! Recognises personal data by its form.

use std::net::IpAddr;
use std::sync::LazyLock;

use regex::Regex;

use super::checksum::{digits, has_card_layout, is_iban, passes_luhn};
use crate::discover::category::Category;

/// Tells a real find from one that only has the form.
type Confirm = fn(&str) -> bool;

struct Pattern {
    category: Category,
    regex: Regex,
    confirm: Confirm,
}

/// In these, `\b` and `\d` are ASCII's, which is faster and lets a number directly follow a Han character.
const SOURCES: &[(Category, &str, Confirm)] = &[
    (
        Category::Secret,
        r"\$(2[abxy]|argon2i?d?|scrypt|pbkdf2[-a-z0-9]*|[156y])\$[!-~]{16,} | \b(pbkdf2_sha\d+|SCRAM-SHA-256)\$[!-~]{16,}
        | \beyJ[-_A-Za-z0-9]{8,}\.[-_A-Za-z0-9]{8,}\.[-_A-Za-z0-9]* | -----BEGIN[\ A-Z]*\ PRIVATE\ KEY
        | \b([sr]k_(live|test)_|gh[pousr]_|xox[abp]-|AKIA)[-A-Za-z0-9]{16,} | \b[a-z]+://[^\s:/@]+:[^\s/@]+@\S+
        | [?&;][a-z_]*(?i-u:token|key|secret|password|signature|sig)=[!-~]{6,} | \bBearer\ [!-~]{16,}
        | \bhttps?://[!-~]*(hook|/bot\d|/invit|/reset|/share)[!-~]*[A-Za-z0-9]{20}[!-~]*",
        |_| true,
    ),
    (
        Category::Coordinates,
        r"^(?i-u:010[1-7]0000[028ace]0 | 00[028ace]000000[1-7] | e6100000)[0-9A-Fa-f]{32,}$  # WKB, and SQL Server's
        | (SRID=\d+;)?\b(MULTI)?(POINT|LINESTRING|POLYGON)\ ?[ZM]*\ ?\([-\d.,\ ()]+\)
        | \(?-?\b\d{1,3}\.\d{3,},\ ?-?\d{1,3}\.\d{3,}\)?",
        |_| true,
    ),
    (Category::File, r"\bdata:[a-z]+/[-+.a-z0-9]+(;[-=a-zA-Z0-9]+)*,\S*", |_| true),
    (Category::File, r"^(\\x)?[-_A-Za-z0-9+/\r\n]{12,}={0,2}$", is_encoded_file),
    (Category::Email, r"[^\s@<>()\[\]{},;:=/\x22]+@([^\x00-,./:-@\[-`{-\x7f]+\.)+\p{L}{2,}", |found| {
        ![".png", ".jpg", ".webp", ".svg"].iter().any(|picture| found.ends_with(picture))
    }),
    (Category::Iban, r"\b[A-Z]{2}\d{2}(\ ?[A-Z0-9]{4}){2,7}(\ ?[A-Z0-9]{1,3})?\b", is_iban),
    (Category::Card, r"\b(\d{14,19} | \d{4}([-\ ]\d{4}){3} | \d{4}[-\ ]\d{6}[-\ ]\d{4,5})\b", |found| {
        let digits = digits(found);
        has_card_layout(&digits) && passes_luhn(&digits)
    }),
    (Category::Ssn, r"\b\d{3}-\d{2}-\d{4}\b", |_| true),
    (
        Category::Identifier,
        r"\b( [1-8]\d{5}(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d{4}[\dX]  # China
        | \d\d(0[1-9]|1[0-2])[0-3]\d-[1-8]\d{6}                    # Korea
        | \d{3}\.\d{3}\.\d{3}-\d\d                                 # Brazil
        | \d{3}-\d{3}-\d{3}\ \d\d                                  # Russia
        | [A-Z]{6}\d\d[A-EHLMPRST]\d\d[A-Z]\d{3}[A-Z]              # Italy
        | [A-Z]{2}\ \d\d\ \d\d\ \d\d\ [A-D]                        # United Kingdom
        | [0-9A-Fa-f]{2}(:[0-9A-Fa-f]{2}){5}                       # a network card
        )\b",
        |_| true,
    ),
    // An account's name inside an id: Matrix, LDAP, a home folder, a Windows login.
    (
        Category::Identifier,
        r"\B@[^\s:@]+:[-.A-Za-z0-9]+(:\d+)? | \b(?i-u:cn|uid)=[^,]+(,\ ?(?i-u:ou|dc|o)=[^,]+)+
        | ^(/home/|/Users/|[A-Z]:\\Users\\).+ | ^[-A-Za-z]+\\[a-z][-.a-z0-9]+$ | ^@[._A-Za-z0-9]{3,}$",
        |_| true,
    ),
    (Category::Ip, r"\b\d{1,3}(\.\d{1,3}){3,}\b | \b[0-9a-fA-F]{4}(:[0-9a-fA-F]{0,4}){2,7}\b", |found| {
        found.parse::<IpAddr>().is_ok()
    }),
    (
        Category::Phone,
        r"\B\+[1-9]([-.\ ()]{0,2}\d){7,14}\b
        | (\b1[-.\ ])?(\(\d{3}\)\ ?|\b\d{3}[-.\ ])\d{3}[-.\ ]\d{4}\b
        | \b0[1-9]([-.\ ]\d\d){4}\b
        | (\b0[1-9]\d{0,3}[-/\ ]|\(0?[1-9]\d{1,3}\)\ ?)\d{3,5}[-\ ]?\d{3,4}\b
        | \b8\ ?\(\d{3}\)\ ?\d{3}-\d\d-\d\d\b",
        |found| digits(found).len() >= 9 || found.starts_with('+'),
    ),
    (
        Category::Street,
        r"\b\d{1,5}[A-Za-z]?,?\ (\p{Lu}[\p{L}.']*\ |\d+(st|nd|rd|th)\ ){1,3}
            (Street|St|Avenue|Ave|Road|Rd|Lane|Ln|Boulevard|Blvd|Terrace|Court|Place|Way|Drive|Square|Close)\b
        | \p{L}(?i:stra(ß|ss)e|str\.|weg|gasse|allee|platz|straat|laan|gracht)\ \d{1,4}[a-z]?\b
        | \ (Stra(ß|ss)e|Str\.|Allee)\ \d{1,4}\b
        | \b\d{1,4},?\ (?i:rue|avenue|boulevard|impasse|chemin)\ \p{L}
        | \b(Calle|Avenida|Rua|Via|Viale|Piazza|Paseo)\ ((de|del|da|do|dei|la)\ )*\p{Lu}[\p{L}\ ]{2,30},?\ \d
        | (ул\.|улица|проспект|пр-т)\ ?\p{Lu} | [路街道巷]\d+号 | \p{Hangul}[로길]\ \d+",
        |_| true,
    ),
];

static PATTERNS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let compile = |&(category, source, confirm): &(Category, &str, _)| {
        let source = source.replace(r"\b", r"(?-u:\b)").replace(r"\B", r"(?-u:\B)").replace(r"\d", "[0-9]");
        let regex = Regex::new(&format!("(?x){source}")).expect("the built-in patterns are valid");
        Pattern { category, regex, confirm }
    };
    SOURCES.iter().map(compile).collect()
});

fn is_encoded_file(text: &str) -> bool {
    /// Longer than any digest or id.
    const SHORTEST_UNKNOWN: usize = 160;
    /// How PDF, PNG, JPEG, GIF, ZIP, RIFF, gzip, Office and XML files begin in base64, and `bytea` in hex.
    const STARTS: &[&str] =
        &["JVBER", "iVBOR", "/9j/", "R0lGOD", "UEsDB", "UklGR", "H4sI", "0M8R4", "PD94b", "\\x"];
    text.len() >= SHORTEST_UNKNOWN || STARTS.iter().any(|start| text.starts_with(start))
}

pub enum Found {
    /// The value is one, and nothing else.
    Whole(Category),
    Inside(Vec<Category>),
}

pub fn find(value: &str) -> Found {
    /// An address goes on after its street, with a flat, a postcode and a town.
    const LONGEST_ADDRESS: usize = 100;
    let mut inside = Vec::new();
    if !value.contains(|c: char| c.is_ascii_digit() || r"@$_-:.=/\".contains(c)) {
        return Found::Inside(inside);
    }
    for Pattern { category, regex, confirm } in PATTERNS.iter() {
        let is_alone = |found: &regex::Match| *category == Category::Street || !is_inside_code(value, found);
        let Some(found) = regex.find_iter(value).find(|found| confirm(found.as_str()) && is_alone(found))
        else {
            continue;
        };
        let is_address = *category == Category::Street && value.len() <= LONGEST_ADDRESS && inside.is_empty();
        if found.len() == value.len() || is_address {
            return Found::Whole(*category);
        }
        inside.push(*category);
    }
    Found::Inside(inside)
}

/// Whether a number is only part of something like `INV-001-22-3333`, a UUID or a long fraction.
fn is_inside_code(value: &str, found: &regex::Match) -> bool {
    let continues = |outwards: &mut dyn Iterator<Item = char>| match (outwards.next(), outwards.next()) {
        (Some('-'), Some(next)) => next.is_ascii_alphanumeric(),
        (Some('.'), Some(next)) => next.is_ascii_digit(),
        _ => false,
    };
    !found.as_str().contains('@')
        && (continues(&mut value[..found.start()].chars().rev())
            || continues(&mut value[found.end()..].chars()))
}
