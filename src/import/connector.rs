//! A connector's settings, and the account of those that were not carried over. Values may be secrets, so no
//! diagnostic quotes one.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::secret_file::{read_text, unreadable};

const CLASS: &str = "io.debezium.connector.postgresql.PostgresConnector";
/// The beginnings of settings that keep rows or values from the topics, or run code that could.
const HIDING: [&str; 9] = [
    "key.converter.rule",
    "value.converter.rule",
    "column.mask",
    "column.truncate",
    "converters",
    "post.processors",
    "producer.override.interceptor",
    "snapshot.select.statement.overrides",
    "snapshot.include.collection.list",
];

pub struct Connector {
    /// Those that have not been carried over yet.
    settings: BTreeMap<String, String>,
    problems: Vec<Diagnostic>,
    /// Debezium 2.0 brought `topic.prefix`, and dropped the whitelists and blacklists.
    is_recent: bool,
}

impl Connector {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path).map_err(|error| unreadable(path, &error))?;
        let malformed = |why: &str| {
            let remedy = "save what Kafka Connect answers to GET /connectors/NAME";
            Diagnostic::error(Code::ConfigSyntax, format!("{} {why}", path.display()), remedy)
        };
        let json: Value =
            serde_json::from_str(&text).map_err(|error| malformed(&format!("is not JSON: {error}")))?;
        let entries =
            json.get("config").unwrap_or(&json).as_object().ok_or_else(|| malformed("is not an object"))?;
        let text_of =
            |value: &Value| value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        let mut settings = BTreeMap::new();
        for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
            let text = value
                .as_array()
                .map_or_else(|| text_of(value), |all| all.iter().map(text_of).collect::<Vec<_>>().join(","));
            settings.insert(key.trim().to_lowercase(), text);
        }
        let mut connector =
            Self { is_recent: settings.contains_key("topic.prefix"), settings, problems: Vec::new() };
        connector.refuse_placeholders();
        match connector.take("connector.class") {
            Some(class) if CLASS.ends_with(&class) && class.ends_with("PostgresConnector") => Ok(connector),
            _ => Err(malformed("has no `connector.class` of Debezium's Postgres connector")),
        }
    }

    /// Connect fills in `${provider:…}` as it runs, and its API shows them unfilled.
    fn refuse_placeholders(&mut self) {
        let chooses = |key: &str| {
            [
                "transforms",
                "predicates",
                "column.",
                "table.",
                "schema.",
                "skipped.",
                "topic.prefix",
                "topic.delimiter",
            ]
            .iter()
            .any(|it| key.starts_with(it))
                && !key.ends_with(".replacement")
        };
        let unfilled = self.settings.iter().filter(|(key, value)| chooses(key) && value.contains("${"));
        for key in unfilled.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.refuse(&key, "it has a placeholder, whose value only Connect knows");
        }
    }

    pub fn prefix(&mut self) -> Result<String> {
        self.take_any(&["topic.prefix", "database.server.name"]).map(|(_, prefix)| prefix).ok_or_else(|| {
            Diagnostic::error(
                Code::MissingKey,
                "the connector has no `topic.prefix`",
                "add the one that it runs with",
            )
        })
    }

    /// An empty setting is one that is not set.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.take_even_empty(key).filter(|value| !value.is_empty())
    }

    pub fn take_even_empty(&mut self, key: &str) -> Option<String> {
        self.settings.remove(&key.to_lowercase())
    }

    pub fn peek(&self, key: &str) -> Option<&str> {
        self.settings.get(&key.to_lowercase()).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A setting that has had several names, the newest first. As in Debezium, the first that is set overrides the rest.
    pub fn take_any(&mut self, keys: &[impl AsRef<str>]) -> Option<(String, String)> {
        let set: Vec<_> =
            keys.iter().filter_map(|key| Some((key.as_ref(), self.take(key.as_ref())?))).collect();
        let ((key, value), overridden) = set.split_first()?;
        for (old, _) in overridden.iter().filter(|(_, old)| old != value) {
            self.note(old, &format!("has no effect beside `{key}`, as in the connector"), "remove it");
        }
        if self.is_recent
            && !key.starts_with("transforms.")
            && ["whitelist", "blacklist"].iter().any(|it| key.ends_with(it))
        {
            let what = "is carried over, although Debezium has ignored it since 2.0";
            self.note(key, what, "if consumers need what it leaves out, import the connector without it");
        }
        Some((key.to_string(), value.clone()))
    }

    pub fn take_list(&mut self, key: &str) -> Vec<String> {
        items(&self.take(key).unwrap_or_default())
    }

    /// Takes a setting if it is one of `choices`, and otherwise leaves it to be reported.
    pub fn choose<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        let value = self.peek(key)?;
        let (_, choice) = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value))?;
        self.take(key);
        Some(*choice)
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        self.choose(key, &[("true", true), ("false", false)])
    }

    pub fn has(&self, key: &str) -> bool {
        self.peek(key).is_some()
    }

    pub fn keys_under(&self, prefix: &str) -> Vec<String> {
        self.settings.keys().filter(|key| key.starts_with(&prefix.to_lowercase())).cloned().collect()
    }

    pub fn discard_under(&mut self, prefix: &str) {
        self.settings.retain(|key, _| !key.starts_with(&prefix.to_lowercase()));
    }

    /// Notes a setting whose effect consumers may miss.
    pub fn skip(&mut self, key: &str, remedy: &str) {
        let message = format!("`{}` is not carried over", without_salt(key));
        self.problems.push(Diagnostic::warning(Code::NotImported, message, remedy));
    }

    pub fn note(&mut self, key: &str, what: &str, remedy: &str) {
        self.problems.push(Diagnostic::warning(
            Code::NotImported,
            format!("`{}` {what}", without_salt(key)),
            remedy,
        ));
    }

    /// Notes a setting without which data would leave that does not today.
    pub fn refuse(&mut self, key: &str, why: &str) {
        let remedy = "import a copy of the connector without it, then write its rule by hand";
        self.fail(key, &format!("may hide data, and cannot be carried over: {why}"), remedy);
    }

    /// Notes a setting that keeps the config from being printed.
    pub fn fail(&mut self, key: &str, what: &str, remedy: &str) {
        let message = format!("`{}` {what}", without_salt(key));
        self.problems.push(Diagnostic::error(Code::NotImported, message, remedy));
    }

    pub fn finish(mut self) -> Vec<Diagnostic> {
        for (key, _) in std::mem::take(&mut self.settings).into_iter().filter(|(_, value)| !value.is_empty())
        {
            let is_list = ["clude.list", "whitelist", "blacklist"].iter().any(|end| key.ends_with(end));
            if is_list || HIDING.iter().any(|start| key.starts_with(start)) {
                self.refuse(&key, "walmask has nothing like it");
            } else {
                self.skip(&key, "check whether anything depends on it");
            }
        }
        self.problems
    }
}

pub fn items(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

/// A hash's salt is part of its setting's name.
fn without_salt(key: &str) -> String {
    key.split_once(".with.salt.").map_or(key.to_owned(), |(start, _)| format!("{start}.with.salt.…"))
}
