//! The standard masks. They are linked into walmask and also built as a component, with identical results.
//!
//! A mask's result for a given key is public interface: it never changes. So nothing here may depend on
//! the platform's word size or on the standard library's Unicode tables.

mod alphabet;
mod choice;
mod columns;
mod constant;
mod date;
mod dice;
mod email;
mod fake;
mod hash;
mod number;
mod partial;
mod pattern;
mod permuted;
mod random;
mod redact;
mod skeleton;

pub use date::calendar::Date;
#[cfg(not(target_family = "wasm"))]
pub use permuted::fpe::unmask_fpe;
pub use skeleton::is_field_name;
use walmask_sdk::Definition;

/// The version that every standard mask declares.
pub const VERSION: &str = "std-1";

macro_rules! masks {
    ($($name:literal, $summary:literal, $bind:expr;)*) => {
        &[$(Definition::new($name, $summary, |setup| Ok($bind(setup)?.version(VERSION)))),*]
    };
}

pub const MASKS: &[Definition] = masks! {
    "redact", "A fixed marker, or the zero of the column's type", redact::bind;
    "constant", "One fixed value", constant::bind;
    "null", "NULL", constant::bind_null;
    "partial", "Fills all but the first or last characters", partial::bind;
    "hash", "A keyed digest in hex", hash::bind;
    "fpe", "Format-preserving encryption of text, numbers and UUIDs", permuted::fpe::bind;
    "email", "An address at a reserved domain", email::bind;
    "phone", "Another phone number of the same layout and country", permuted::phone::bind;
    "ssn", "Another US social security number", permuted::ssn::bind;
    "credit_card", "Another card number, with a valid check digit", permuted::card::bind;
    "iban", "Another IBAN of the same country, with valid check digits", permuted::iban::bind;
    "ip", "Another IP address or network of the same layout", permuted::ip::bind;
    "uuid", "Another UUID of the same version", permuted::uuid::bind;
    "first_name", "A fake given name", fake::of("first_name");
    "last_name", "A fake family name", fake::of("last_name");
    "full_name", "A fake full name", fake::of("full_name");
    "username", "A fake login name", fake::of("username");
    "street", "A fake street address", fake::of("street");
    "city", "A fake city", fake::of("city");
    "postcode", "A fake postal code", fake::of("postcode");
    "company", "A fake company name", fake::of("company");
    "lorem", "Filler text of about the same length", fake::bind_lorem;
    "date_shift", "Moves a date by up to some days", date::shift::bind;
    "date_trunc", "The start of a date's year, month or other unit", date::trunc::bind;
    "bucket", "Rounds a number down to a multiple of a width", number::bucket::bind;
    "noise", "Changes a number by up to some percent", number::noise::bind;
    "regex", "Replaces the matches of a regular expression", pattern::bind_regex;
    "scrub", "Replaces email addresses, long numbers and IPs in free text", pattern::bind_scrub;
    "skeleton", "Keeps the structure of JSON, HTML or a path, and replaces what it says", skeleton::bind;
    "choice", "One of a list of values", choice::bind;
    "random", "A fresh random value of the column's type", random::bind;
};

walmask_sdk::export!(MASKS);
