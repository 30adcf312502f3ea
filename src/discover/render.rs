//! Writes the config. Names come from the database, so each is escaped for where it lands.

use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Display};

use serde_json::Value;
use walmask_core::diagnostic::Printable;
use walmask_core::event::{Table, TableName, display_identifier, quote_identifier};

use super::choice::MaskChoice;
use super::decision::{Decision, ProposedAction};
use super::references::Suggestion;
use super::{LeftOut, Proposal, ProposedTable, Purpose};

const HEAD: &str = "\
# Proposed by `walmask init` from names, types and a sample of rows. A sample can miss things, so read
# the `keep` lists too. Lines marked for review are masked or omitted until you decide otherwise.
# Of a JSON column, only what its `paths` and `keep_paths` name leaves.
# Then set SOURCE_URL and WALMASK_KEY, and run `walmask check`.
# A column that is added later does not leave until it has a rule: `walmask init --update` adds one.
";

/// By this `init --update` knows how a config was proposed.
pub const REPLICA_MARK: &str = "# Proposed by `walmask init --for replica`";

const REPLICA_HEAD: &str = ". While this line is here, `init --update` proposes alike.
# A sample can miss things, so read the `keep` lists too, and the lines that are marked for review.
# Set SOURCE_URL, TARGET_URL, WALMASK_KEY and, if a rule names it, REPLICA_PASSWORD_HASH: the hash of the
# password that is to log everyone in, as the application makes it. Then run `walmask check`.
# A column that is added later does not leave until it has a rule: `walmask init --update` adds one.
";

pub const NO_ROWS: &str = "where = \"false\"";
pub const WHY_NO_ROWS: &str = "Its rows let their bearer in, so none leaves";

const REFERENCES: &str = "
# These columns seem to refer to a table without a foreign key. `check` holds both ends of a reference to the
# same mask, and a `where` with `cascade` follows it. Remove any that is wrong.
";

const MASKING: &str = r#"
[masking]
key = "${WALMASK_KEY}"  # 32 bytes or more, such as from `openssl rand -hex 32`
"#;

const POSTGRES_SINK: &str = r#"
[[sinks]]
name = "replica"
type = "postgres"
url = "${TARGET_URL}"
conflicts = "upsert"  # the application writes to the replica too
empty_tables = ["*.*"]  # a table that is not delivered is there, without rows
"#;

const FILE_SINK: &str = r#"
[[sinks]]
name = "lake"
type = "file"
path = "out"
format = "json"
"#;

impl Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names =
            || self.tables.iter().map(|it| &it.table.name).chain(self.left_out.iter().map(|it| &it.name));
        let spelling = TableSpelling::new(names());
        let selected = match &self.selected[..] {
            [] => BTreeSet::from_iter(names().map(|name| format!("{}.*", spelling.schema(name)))),
            patterns => patterns.iter().cloned().collect(),
        };
        let (mark, head, sink) = match self.purpose {
            Purpose::Analysis => ("", HEAD, FILE_SINK),
            Purpose::Replica => (REPLICA_MARK, REPLICA_HEAD, POSTGRES_SINK),
        };
        writeln!(f, "{mark}{head}\n[source]\nurl = \"${{SOURCE_URL}}\"\ntables = {}", list(selected))?;
        if !self.left_out.is_empty() {
            writeln!(f, "# After fixing one of these, take it off the list and give it a rule.\nexcept = [")?;
            for LeftOut { name, reason, fixes } in &self.left_out {
                writeln!(f, "  {},  # {}", text(&spelling.table(name)), Printable(reason))?;
                fixes.iter().try_for_each(|fix| writeln!(f, "  #   {}", Printable(fix)))?;
            }
            writeln!(f, "]")?;
        }
        write!(f, "{MASKING}{sink}")?;

        let mut heirs: HashMap<_, Vec<_>> = HashMap::new();
        for ProposedTable { table, .. } in &self.tables {
            table
                .ancestors
                .iter()
                .for_each(|ancestor| heirs.entry(ancestor).or_default().push(spelling.table(&table.name)));
        }
        for proposed in &self.tables {
            let name = &proposed.table.name;
            writeln!(
                f,
                "\n# {}\n[[rules]]\ntables = {}",
                Printable(&proposed.note),
                list([spelling.table(name)])
            )?;
            if let Some(heirs) = heirs.remove(name) {
                writeln!(
                    f,
                    "except = {}  # these inherit from it, and have rules of their own",
                    list(heirs)
                )?;
            }
            if proposed.is_emptied {
                writeln!(f, "{NO_ROWS}  # {WHY_NO_ROWS}")?;
            }
            write_columns(proposed, f)?;
        }
        self.write_references(&spelling, f)
    }
}

impl Proposal {
    fn write_references(&self, spelling: &TableSpelling, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |(table, column): (usize, usize)| {
            let table = &self.tables[table].table;
            let column = Spelling::of_columns(table).of(&table.columns[column].name);
            text(&format!("{}({column})", spelling.table(&table.name)))
        };
        if !self.references.is_empty() {
            f.write_str(REFERENCES)?;
        }
        for Suggestion { from, to, when, note, is_usable } in &self.references {
            writeln!(f, "\n# {}", Printable(note))?;
            let Some(to) = to else { continue };
            let off = if *is_usable { "" } else { "# " };
            writeln!(f, "{off}[[references]]\n{off}from = {}\n{off}to = {}", end(*from), end(*to))?;
            when.iter().try_for_each(|when| writeln!(f, "{off}when = {}", text(when)))?;
        }
        Ok(())
    }
}

fn write_columns(
    ProposedTable { table, decisions, .. }: &ProposedTable,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let spelling = Spelling::of_columns(table);
    for column in table.columns.iter().filter(|column| column.generated) {
        writeln!(f, "# {} is generated, so it never leaves", text(&spelling.of(&column.name)))?;
    }
    column_lists(table, decisions).iter().try_for_each(|list| writeln!(f, "{list}"))
}

/// A rule's `keep`, `omit` and `mask`, each with its key, if it has entries. `decisions` are parallel to the columns.
pub fn column_lists(table: &Table, decisions: &[Vec<Decision>]) -> Vec<String> {
    let spelling = Spelling::of_columns(table);
    let mut lists = [("keep", Vec::new()), ("omit", Vec::new()), ("mask", Vec::new())];
    for (column, decisions) in table.columns.iter().zip(decisions) {
        let name = text(&spelling.of(&column.name));
        for decision in decisions {
            let (list, entry) = match &decision.action {
                ProposedAction::Keep => (0, name.clone()),
                ProposedAction::Omit => (1, name.clone()),
                ProposedAction::KeepPath(path) => {
                    (2, format!("{{ columns = [{name}], keep_paths = {} }}", list([path.clone()])))
                }
                ProposedAction::Mask { mask, path } => {
                    let paths = path.iter().map(|path| format!(", paths = {}", list([path.clone()])));
                    let options = serde_json::from_str(&mask.options).ok().filter(|_| mask.options != "{}");
                    let string = if *mask == MaskChoice::password() { quoted } else { text };
                    let options =
                        options.iter().map(|options| format!(", options = {}", value(options, &string)));
                    let options =
                        options.chain(mask.when.iter().map(|when| format!(", when = {}", text(when))));
                    let (paths, options): (String, String) = (paths.collect(), options.collect());
                    (2, format!("{{ columns = [{name}]{paths}, with = {}{options} }}", text(&mask.name)))
                }
                ProposedAction::Copied { entry, .. } => (2, entry.clone()),
            };
            lists[list].1.push((entry + ",", decision));
        }
    }
    let masks = &mut lists[2].1;
    masks.sort_by_key(|(_, decision)| match decision.action {
        ProposedAction::Copied { rank, .. } => rank,
        _ => usize::MAX,
    });
    // Each column of a mask with several outputs brings the same entry.
    masks.dedup_by(|(entry, one), (other_entry, other)| match (&one.action, &other.action) {
        (ProposedAction::Copied { rank, .. }, ProposedAction::Copied { rank: other_rank, .. }) => {
            rank == other_rank && entry == other_entry
        }
        _ => false,
    });
    let filled = lists.iter().filter(|(_, entries)| !entries.is_empty());
    filled.map(|(key, entries)| commented_list(key, entries)).collect()
}

fn commented_list(key: &str, entries: &[(String, &Decision)]) -> String {
    const WIDEST_ALIGNED: usize = 60;
    let widths = entries.iter().map(|(entry, _)| entry.chars().count());
    let width = widths.filter(|&width| width <= WIDEST_ALIGNED).max().unwrap_or(0);
    let line = |(entry, Decision { reason, review, .. }): &(String, &Decision)| {
        format!("  {entry:width$}  # {}{}\n", if *review { "REVIEW: " } else { "" }, Printable(reason))
    };
    format!("{key} = [\n{}]", entries.iter().map(line).collect::<String>())
}

/// A bare name in a rule ignores case, so `ssn` beside `"SSN"` needs quotes too.
pub struct Spelling(HashMap<String, usize>);

impl Spelling {
    fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut twins = HashMap::new();
        BTreeSet::from_iter(names)
            .iter()
            .for_each(|name| *twins.entry(name.to_lowercase()).or_default() += 1);
        Self(twins)
    }

    pub fn of_columns(table: &Table) -> Self {
        Self::new(table.columns.iter().map(|column| column.name.as_str()))
    }

    pub fn of(&self, name: &str) -> String {
        let has_twin = self.0.get(&name.to_lowercase()).is_some_and(|&count| count > 1);
        if has_twin { quote_identifier(name) } else { display_identifier(name).into_owned() }
    }
}

pub struct TableSpelling {
    schemas: Spelling,
    tables: Spelling,
}

impl TableSpelling {
    pub fn new<'a>(names: impl Iterator<Item = &'a TableName>) -> Self {
        let (schemas, tables): (Vec<_>, Vec<_>) = names.map(|name| (&*name.schema, &*name.name)).unzip();
        Self { schemas: Spelling::new(schemas.into_iter()), tables: Spelling::new(tables.into_iter()) }
    }

    fn schema(&self, name: &TableName) -> String {
        self.schemas.of(&name.schema)
    }

    pub fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.schema(name), self.tables.of(&name.name))
    }
}

/// A TOML string on one line, which the config's `${…}` expansion gives back unchanged.
pub fn text(content: &str) -> String {
    quoted(&content.replace("${", "$${"))
}

pub fn quoted(content: &str) -> String {
    if content.contains(['"', '\\']) && !content.contains(|c: char| c == '\'' || c.is_control()) {
        return format!("'{content}'");
    }
    // JSON's escapes are all TOML's, but JSON leaves DEL as it is.
    Value::from(content).to_string().replace('\u{7f}', "\\u007f")
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    value(&Value::from_iter(items), &text)
}

/// `string` writes each string in it.
pub fn value(json: &Value, string: &dyn Fn(&str) -> String) -> String {
    let key = |key: &str| {
        let is_bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_bare { key.to_owned() } else { quoted(key) }
    };
    match json {
        Value::String(content) => string(content),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|it| value(it, string)).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let members: Vec<_> =
                members.iter().map(|(name, it)| format!("{} = {}", key(name), value(it, string))).collect();
            format!("{{ {} }}", members.join(", "))
        }
        scalar => scalar.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn any_name_stays_one_string_on_one_line(name in "[a\"'\\\\\n\r\t\u{1b}\u{7f}#${}\\]é]{0,8}") {
            let line = format!("name = {}  # {}", text(&name), Printable(&name));
            let parsed: toml::Table = line.parse().unwrap();
            prop_assert_eq!(line.lines().count(), 1);
            prop_assert_eq!(parsed["name"].as_str().unwrap(), name.replace("${", "$${"));
        }
    }
}
