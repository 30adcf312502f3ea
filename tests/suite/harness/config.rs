//! Editing a lab's config. Each change rewrites `config.toml`.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::{Lab, plugins};

pub struct Config {
    settings: Value,
    rules: String,
    pub environment: BTreeMap<String, String>,
}

impl Config {
    pub fn new(slot: &str) -> Self {
        let settings = format!(
            r#"
            source = {{ url = "${{SOURCE_URL}}", slot = "{slot}" }}
            masking = {{ key = "${{WALMASK_KEY}}" }}
            http = {{ listen = "127.0.0.1:0" }}
            sinks = [{{ name = "lake", type = "file", path = "out", format = "json", roll_seconds = 0.1 }}]
            "#
        );
        Self {
            settings: Value::Table(settings.parse().unwrap()),
            rules: "[[rules]]\ntables = [\"public.*\"]\nkeep = [\"*\"]\n".to_owned(),
            environment: BTreeMap::new(),
        }
    }

    pub(super) fn sinks(&mut self) -> &mut Vec<Value> {
        self.settings["sinks"].as_array_mut().unwrap()
    }

    /// The table that holds a dotted key, which is made if need be, and the key's last part.
    fn locate<'a>(&mut self, key: &'a str) -> (&mut Table, &'a str) {
        let (parents, last) = key.rsplit_once('.').unwrap_or(("", key));
        let parent = parents.split_terminator('.').fold(&mut self.settings, |value, part| match value {
            Value::Array(items) => &mut items[part.parse::<usize>().unwrap()],
            table => table.as_table_mut().unwrap().entry(part).or_insert(Table::new().into()),
        });
        (parent.as_table_mut().unwrap(), last)
    }
}

impl Lab {
    /// Sets a key such as `source.snapshot` or `sinks.0.roll_mb`.
    pub fn set(&self, key: &str, value: impl Into<Value>) {
        self.edit_config(|config| {
            let (table, name) = config.locate(key);
            table.insert(name.to_owned(), value.into());
        });
    }

    pub fn unset(&self, key: &str) {
        self.edit_config(|config| {
            let (table, name) = config.locate(key);
            table.remove(name).expect("no such key");
        });
    }

    /// Replaces the rules with this TOML, which may also have `[masks.…]` and more `[[sinks]]`.
    pub fn rules(&self, text: &str) {
        self.edit_config(|config| config.rules = format!("{text}\n"));
    }

    /// Adds a rule that masks `table.column` of schema `public`.
    pub fn mask(&self, column: &str, mask: &str) {
        self.mask_with(column, &format!("with = {mask:?}"));
    }

    /// Like [`Self::mask`], given the rest of the entry, such as `with = "hash", options = { length = 8 }`.
    pub fn mask_with(&self, column: &str, entry: &str) {
        let (table, column) = column.rsplit_once('.').expect("not table.column");
        let (table, column) = (Value::from(format!("public.{table}")), Value::from(column));
        let rule = format!("\n[[rules]]\ntables = [{table}]\nmask = [{{ columns = [{column}], {entry} }}]\n");
        self.edit_config(|config| config.rules.push_str(&rule));
    }

    /// Makes a fresh build of one of the workspace's plugins available as `<name>.<mask>`.
    pub fn plugin(&self, name: &str, package: &str) {
        let file = format!("{name}.wasm");
        self.write(&file, plugins::build(package));
        self.set(&format!("plugins.{name}.path"), file);
    }

    /// Adds the sink `pipe`, which writes to standard output.
    pub fn add_standard_output(&self) {
        let sink: Table = "name = 'pipe'\ntype = 'file'\npath = '-'".parse().unwrap();
        self.edit_config(|config| config.sinks().push(sink.into()));
    }

    /// Sets a variable for every later command.
    pub fn env(&self, name: &str, value: &str) {
        self.config.lock().unwrap().environment.insert(name.to_owned(), value.to_owned());
    }

    /// Where diagnostics should point for the first line of the config that has this text: `config.toml:12`.
    #[track_caller]
    pub fn place_of(&self, text: &str) -> String {
        let config = std::fs::read_to_string(self.path("config.toml")).unwrap();
        format!(
            "config.toml:{}",
            1 + config.lines().position(|line| line.contains(text)).expect("no such line")
        )
    }

    pub(super) fn edit_config(&self, edit: impl FnOnce(&mut Config)) {
        let mut config = self.config.lock().unwrap();
        edit(&mut config);
        self.write("config.toml", format!("{}\n{}", config.settings.as_table().unwrap(), config.rules));
    }
}
