//! Tables of settings. The application needs their values, and some of those are its secrets.

use walmask_core::event::{Table, TableColumn};
use walmask_sdk::Kind;

use crate::discover::names::{self, Entity};
use crate::discover::role::TableRole;

const TABLES: &[&str] = &[
    "setting",
    "config",
    "configuration",
    "option",
    "preference",
    "parameter",
    "param",
    "property",
    "properties",
];
const KEYS: &[&str] = &["key", "name", "var", "param", "parameter", "setting", "option", "code"];

/// A switch or a small number is kept under any name, as that of `password_min_length` is.
const SWITCH: &str = "(?i)^(--- )?(true|false|[tf]|yes|no|on|off|null|none|[0-9]{1,3})[[:space:].]*$";
/// A word, a short number, a version, a colour, or a URL with neither a password, a query nor a long step.
const PLAIN: &str = "^(--- )?([-_/:,.%a-zA-Z]{0,30}[0-9]{0,2}[-_a-z]{0,10}|-?[0-9]{1,6}([.][0-9]{1,3}){0,2}\
                     |#[[:xdigit:]]{3,8}|https?://[-.a-z0-9]+(:[0-9]+)?(/[-_.a-z]{0,15})*)[[:space:].]*$";
/// Several words may be someone's name, so they are kept only as a title.
const WORDS: &str = "^[-,. a-zA-Z]{0,60}$";
const TITLES: &str = "(?i)(site|app|application|shop|store|blog|brand).?name$|title$|tagline$";
/// The names of secrets, and of what says who someone is or where.
const PRIVATE: &str = "(?i)pass|pwd|secret|token|key|salt|pepper|seed|credential|private|signing|signature|cert|licen\
                       |hook|dsn|(^|[^a-z])(pin|otp|cvv)|(access|invite|security|backup|recovery).?code|owner|contact|sender\
                       |(pw|auth|author|user|login|account|admin|manager|from|address|street|zip|postcode)$\
                       |(first|last|full|sur|nick|user|admin|account|from).?name";

/// Whether it holds the settings of the application, and not those of each person.
pub fn are_the_applications(table: &Table, role: TableRole) -> bool {
    let words = names::split(&table.name.name);
    !role.of_people
        && words.last().is_some_and(|word| {
            TABLES.contains(&word.as_str()) || TABLES.contains(&word.trim_end_matches('s'))
        })
        && !words.iter().any(|word| Entity::of(word) == Entity::People)
}

/// For the value of a key and value table of settings, the condition under which it is masked. It reads each row, so
/// it also holds for a setting that is added later.
pub fn condition(table: &Table, role: TableRole, value: &TableColumn) -> Option<String> {
    let is_value = names::split(&value.name).last().is_some_and(|word| word == "value" || word == "val");
    let is_key = |column: &&TableColumn| {
        column.data_type.kind() == Kind::Text
            && !column.data_type.is_array()
            && names::split(&column.name).last().is_some_and(|word| KEYS.contains(&word.as_str()))
    };
    let applies = is_value && !value.data_type.is_array() && are_the_applications(table, role);
    let keys: Vec<_> = table.columns.iter().filter(is_key).map(|key| variable(&key.name)).collect();
    let any_key = |pattern| {
        keys.iter().map(|key| format!("{key}.matches('{pattern}')")).collect::<Vec<_>>().join(" || ")
    };
    // An object or an array has no `string`, and an unknown condition masks.
    let value = format!("string({})", variable(&value.name));
    (applies && !keys.is_empty()).then(|| {
        let is_plain =
            format!("{value}.matches('{PLAIN}') || {value}.matches('{WORDS}') && ({})", any_key(TITLES));
        format!("!{value}.matches('{SWITCH}') && ({} || !({is_plain}))", any_key(PRIVATE))
    })
}

fn variable(column: &str) -> String {
    format!(
        "row['{}']",
        column.replace('\\', "\\\\").replace('\'', "\\'").replace('\n', "\\n").replace('\r', "\\r")
    )
}
