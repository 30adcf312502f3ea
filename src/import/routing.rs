//! The topic that the connector's routers give each table, as `topic` and `topics`.

use std::cmp::Reverse;

use regex::Regex;
use walmask_core::event::TableName;
use walmask_sink::format::options::push_topic_text;

use super::connector::Connector;
use super::draft::{Draft, text};
use super::examples::{Example, Kind, examples};
use super::tables::Captured;

/// Names that no router mentions, and that can therefore be found again in a topic.
const ANY_SCHEMA: &str = "qjschema";
const ANY_TABLE: &str = "qjtable";
const MOST_TEMPLATES: usize = 64;

pub struct Routing {
    captured: Captured,
    /// The template of the topics before any router.
    start: String,
    routers: Vec<Router>,
}

pub struct Router {
    /// `transforms.NAME`.
    pub key: String,
    pub predicate: Option<Predicate>,
    pub target: Target,
}

pub enum Target {
    /// With the replacement in the `regex` crate's syntax.
    Rewritten(TopicPattern, String),
    Table,
    Column(String),
}

/// TopicNameMatches.
pub struct Predicate {
    pub pattern: TopicPattern,
    pub is_negated: bool,
}

pub struct TopicPattern {
    /// Java tests the whole name, but then replaces the first match, which may be shorter.
    whole: Regex,
    first: Regex,
}

/// Which of the captured tables a predicate holds for.
#[derive(PartialEq, Eq)]
pub enum Reach {
    All,
    Nothing,
    /// Also where that cannot be told.
    Some,
}

impl TopicPattern {
    /// Gives `None` for what only Java's engine has.
    pub fn new(source: &str) -> Option<Self> {
        Some(Self { first: Regex::new(source).ok()?, whole: Regex::new(&format!("^(?:{source})$")).ok()? })
    }
}

impl Predicate {
    fn holds(&self, topic: &str) -> bool {
        self.pattern.whole.is_match(topic) != self.is_negated
    }
}

impl Target {
    /// Gives `None` if the replacement names a group that the pattern lacks, or has what no topic can.
    pub fn rewritten(pattern: TopicPattern, replacement: &str) -> Option<Self> {
        let (mut converted, mut rest) = (String::new(), replacement);
        while !rest.is_empty() {
            if let Some(reference) = rest.strip_prefix('$') {
                let (group, after) = group_reference(&pattern.first, reference)?;
                converted += &format!("${{{group}}}");
                rest = after;
            } else {
                let mut characters = rest.strip_prefix('\\').unwrap_or(rest).chars();
                converted
                    .push(characters.next().filter(|c| c.is_ascii_alphanumeric() || "._-".contains(*c))?);
                rest = characters.as_str();
            }
        }
        (!converted.is_empty()).then_some(Self::Rewritten(pattern, converted))
    }
}

/// Splits what follows a `$`. Java reads as many digits as still name a group.
fn group_reference<'a>(pattern: &Regex, text: &'a str) -> Option<(&'a str, &'a str)> {
    if let Some(named) = text.strip_prefix('{') {
        return named.split_once('}').filter(|(name, _)| pattern.capture_names().any(|it| it == Some(name)));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let is_group = |&end: &usize| text[..end].parse().is_ok_and(|it: usize| it < pattern.captures_len());
    (1..=digits).take_while(is_group).last().map(|end| text.split_at(end))
}

impl Routing {
    pub fn new(captured: Captured, prefix: &str, delimiter: &str) -> Self {
        let [prefix, delimiter] = [prefix, delimiter].map(topic_text);
        let start = format!("{prefix}{delimiter}{{schema}}{delimiter}{{table}}");
        Self { captured, start, routers: Vec::new() }
    }

    /// What precedes `schema.table` in a topic before any router, if that is how topics are named.
    pub fn dotted_prefix(&self) -> Option<&str> {
        self.start.strip_suffix("{schema}.{table}")
    }

    pub fn push(&mut self, router: Router) {
        self.routers.push(router);
    }

    /// Whether a topic's name depends on the row, so that no expression can be tried on it.
    pub fn reads_a_column(&self) -> bool {
        self.routers.iter().any(|router| matches!(router.target, Target::Column(_)))
    }

    pub fn reach(&self, predicate: &Predicate) -> Reach {
        let Some(examples) = self.examples(Some(predicate)).filter(|_| !self.reads_a_column()) else {
            return Reach::Some;
        };
        match examples.iter().filter(|it| predicate.holds(&self.topic(&it.table))).count() {
            count if count == examples.len() => Reach::All,
            0 => Reach::Nothing,
            _ => Reach::Some,
        }
    }

    /// Sets the template that fits most tables, and gives each of the others its own topic.
    pub fn carry(&self, connector: &mut Connector, draft: &mut Draft) {
        draft.sink.set_text("topic", &self.start);
        let Some(last) = self.routers.last() else { return };
        let by_name = "list the tables by name in `table.include.list`, and import the connector again";
        let Some(examples) = self.examples(None) else {
            return self.routers.iter().for_each(|router| connector.skip(&router.key, by_name));
        };
        let routed: Vec<_> = examples.iter().map(|example| (example, self.topic(&example.table))).collect();
        let misfits = |template: &str| -> Vec<_> {
            routed.iter().filter(|(example, topic)| fill(template, &example.table) != *topic).collect()
        };
        let is_made_up = |example: &Example| example.kind == Kind::MadeUp;
        // Without a list of schemas, a router is often written for `public` alone.
        let cost = |template: &String| {
            let all = misfits(template);
            let made_up = || all.iter().filter(|(example, _)| is_made_up(example));
            let in_public = made_up().filter(|(example, _)| example.table.schema == "public");
            (in_public.count(), made_up().count(), all.len(), Reverse(template.contains("{table}")))
        };
        let template = self.templates(&examples).into_iter().min_by_key(cost).unwrap_or_default();
        draft.sink.set_text("topic", &template);

        let mut others = misfits(&template);
        if let Some((Example { table, .. }, topic)) = others.iter().find(|(example, _)| is_made_up(example)) {
            let what = format!(
                "is carried over only in part: a table such as {table} went to {topic}, and would go to {}",
                fill(&template, table)
            );
            connector.note(&last.key, &what, by_name);
            // Words from the expressions also make names in schemas that nobody has.
            let unfit = Vec::from_iter(
                others.iter().map(|it| it.0).filter(|it| is_made_up(it)).map(|it| &it.table.schema),
            );
            others.retain(|(Example { table, kind }, _)| match kind {
                Kind::Listed => true,
                Kind::Mentioned => table.schema == "public" || !unfit.contains(&&table.schema),
                Kind::MadeUp => false,
            });
        }
        let entry = |(example, topic): &&(&Example, String)| {
            format!("{} = {}", text(&example.table.to_string()), text(topic))
        };
        if !others.is_empty() {
            draft
                .sink
                .set("topics", format!("{{ {} }}", others.iter().map(entry).collect::<Vec<_>>().join(", ")));
        }
    }

    fn examples(&self, predicate: Option<&Predicate>) -> Option<Vec<Example>> {
        let predicates = self.routers.iter().filter_map(|router| router.predicate.as_ref()).chain(predicate);
        let rewritten = self.routers.iter().filter_map(|router| match &router.target {
            Target::Rewritten(pattern, _) => Some(pattern),
            Target::Table | Target::Column(_) => None,
        });
        let patterns = predicates.map(|it| &it.pattern).chain(rewritten);
        examples(&self.captured, &patterns.map(|it| it.first.as_str()).collect::<Vec<_>>())
    }

    /// What the routers do to any table, to any of one schema, and to those that a wildcard captures.
    fn templates(&self, examples: &[Example]) -> Vec<String> {
        let schemas = [ANY_SCHEMA, "public"].into_iter().chain(examples.iter().map(|it| &*it.table.schema));
        let made_up = examples.iter().filter(|it| it.kind == Kind::MadeUp).map(|it| it.table.clone());
        let mut templates = Vec::new();
        for table in schemas.map(|schema| TableName::new(schema, ANY_TABLE)).chain(made_up) {
            let template = self.topic(&table).replace(&table.name, "{table}").replace(ANY_SCHEMA, "{schema}");
            if templates.len() < MOST_TEMPLATES && !templates.contains(&template) {
                templates.push(template);
            }
        }
        templates
    }

    fn topic(&self, table: &TableName) -> String {
        self.routers.iter().fold(fill(&self.start, table), |topic, router| match &router.target {
            _ if router.predicate.as_ref().is_some_and(|it| !it.holds(&topic)) => topic,
            Target::Rewritten(pattern, replacement) if pattern.whole.is_match(&topic) => {
                pattern.first.replace(&topic, replacement).into_owned()
            }
            Target::Rewritten(..) => topic,
            Target::Table => topic_text(&table.name),
            Target::Column(column) => format!("{{column.{column}}}"),
        })
    }
}

fn fill(template: &str, table: &TableName) -> String {
    template.replace("{schema}", &topic_text(&table.schema)).replace("{table}", &topic_text(&table.name))
}

fn topic_text(text: &str) -> String {
    let mut out = String::new();
    push_topic_text(text, &mut out);
    out
}
