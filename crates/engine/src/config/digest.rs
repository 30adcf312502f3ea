//! A digest of the config as it is written, without its secrets. Anyone who has the files can reproduce it, and nobody
//! can test a guess of a secret against it.

use serde_json::json;
use walmask_core::checksum::sha256;

use super::Config;
use super::document::{Node, Value};
use super::excerpt::is_rules_key;

/// A setting or a mask's option with one of these in its name may hold a secret, and so may all beneath it.
const SECRET_WORDS: [&str; 10] =
    ["key", "secret", "token", "pass", "salt", "pepper", "seed", "credential", "command", "properties"];
const HARMLESS_NAMES: [&str; 3] = ["key_column", "key_format", "hide_keys"];
/// Beneath these, the keys are the user's names for things, and say nothing of their values.
const MAPS: [&str; 5] = ["masks", "plugins", "remap", "topics", "incremental"];
const ADDRESSES: [&str; 5] = ["url", "urls", "endpoint", "path", "brokers"];

impl Config {
    /// Covers the main file and those that it includes. Comments, layout and the order of keys do not count.
    pub fn digest(&self) -> String {
        let files: Vec<_> = self.rule_config.excerpts.iter().map(|file| &*file.digest).collect();
        sha256(files.join(" ").as_bytes())
    }
}

pub(super) fn of_file(root: &Node) -> String {
    sha256(canonical(root, Context::default()).to_string().as_bytes())
}

#[derive(Clone, Copy, Default)]
struct Context<'a> {
    /// That of the setting, in lower case.
    name: &'a str,
    is_secret: bool,
    is_in_rules: bool,
}

fn canonical(node: &Node, context: Context<'_>) -> serde_json::Value {
    match &node.value {
        Value::Table(entries) => {
            let mut sorted: Vec<_> = entries.iter().collect();
            sorted.sort_by_key(|(key, _)| key);
            let entry = |(key, item): &(String, Node)| {
                let name = &*if MAPS.contains(&context.name) { String::new() } else { key.to_lowercase() };
                let is_secret = context.is_secret
                    || SECRET_WORDS.iter().any(|word| name.contains(word)) && !HARMLESS_NAMES.contains(&name);
                let is_in_rules = context.is_in_rules || is_rules_key(name);
                json!([key, canonical(item, Context { name, is_secret, is_in_rules })])
            };
            json!({"table": sorted.into_iter().map(entry).collect::<Vec<_>>()})
        }
        Value::List(items) => items.iter().map(|item| canonical(item, context)).collect(),
        Value::Boolean(flag) => json!(flag),
        Value::Text(text) if is_one_reference(text) => json!(**text),
        _ if context.is_secret => json!(null),
        Value::Text(text) if ADDRESSES.contains(&context.name) => json!(without_login(text, context)),
        Value::Text(text) => json!(**text),
        Value::Integer(number) => json!(number),
        Value::Float(number) => json!(number),
    }
}

/// Whether it only says where its value comes from.
fn is_one_reference(text: &str) -> bool {
    let inside = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    inside.is_some_and(|name| !name.contains('}') && !name.starts_with(|first: char| first.is_ascii_digit()))
}

/// A URL's hosts and path. Gives `None` where a password could be anywhere, as in a `key=value` string.
fn without_login<'a>(address: &'a str, context: Context<'_>) -> Option<&'a str> {
    let url = address.split_once("://").filter(|(scheme, _)| scheme.chars().all(char::is_alphanumeric));
    let Some((_, rest)) = url else { return Some(address).filter(|_| !context.name.starts_with("url")) };
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    // A webhook's secret is its path.
    let is_plain = !query.contains('@') && !context.is_in_rules;
    place.rsplit('@').next().filter(|_| is_plain)
}

#[cfg(test)]
mod tests {
    use super::super::document::parse;

    fn digests(template: &str) -> [String; 2] {
        ["1234", "5678"].map(|value| super::of_file(&parse("", &template.replace('X', value)).unwrap()))
    }

    #[test]
    fn no_secret_counts_and_every_other_setting_does() {
        for secret in [
            "masking.KEY = 'X'",
            "masking.key = '${A}X${B}'",
            "source.url = 'postgres://u:X@h/db'",
            "source.url = 'postgres://u:X?@X@h/db'",
            "source.url = 'postgres://h/db?password=X@X'",
            "source.url = 'host=h password=a://X'",
            "source.password_command = ['echo', 'X']",
            "http.token = 'X'",
            "sinks = [{ s3 = { secret_access_key = 'X', endpoint = 'https://u:X@h' } }]",
            "sinks = [{ properties = { sasl.jaas.config = 'X' }, registry.urls = ['http://u:X@h'] }]",
            "masks.a.options = { salt = X, url = 'https://h/X' }",
            "a = 1 # was X",
        ] {
            let [one, other] = digests(secret);
            assert_eq!(one, other, "{secret}");
        }
        for setting in [
            "masking.key = '${KEY_X}'",
            "source.url = 'postgres://u:p@X/db'",
            "sinks = [{ path = 'X' }]",
            "sinks = [{ key_column = 'X' }]",
            "masks.passport.options.keep_last = X",
            "rules = [{ keep = ['X'] }]",
        ] {
            let [one, other] = digests(setting);
            assert_ne!(one, other, "{setting}");
        }
        assert_eq!(digests("a = 1\n[b]\nc = 'd'"), digests("b.c = \"d\"\na = 0x1"));
    }
}
