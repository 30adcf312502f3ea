//! Settles a table's schemas with the registry, topic by topic: for `run` to send, and for `check` and `schemas` to show.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use walmask_core::diagnostic::{Code, Diagnostic, Result, Severity};
use walmask_core::event::{Oid, Relation};

use super::registry::{Refusal, Registry, Subject};
use crate::format::connect::{Serializer, Serializers};
use crate::format::subject::{self, ChangeKind, Proposal, Proposals};
use crate::settings::{KafkaSettings, TopicTemplate};

/// How many columns a diagnostic names.
const MOST_COLUMNS: usize = 5;
/// How many shapes of a table are remembered for a topic.
const MOST_SHAPES: usize = 4;

pub struct Schemas {
    registry: Registry,
    registers: bool,
    /// By topic and table. A backfill and the stream may take turns with different columns.
    settled: HashMap<(String, Oid), Vec<Settled>>,
}

struct Settled {
    plain: Serializers,
    registered: Registered,
}

/// How one topic's messages of one table are written.
#[derive(Clone)]
pub struct Registered {
    /// The schema ids of keys and of values.
    pub ids: [Option<u32>; 2],
    pub serializers: Arc<Serializers>,
}

/// A table's columns, and where they go.
#[derive(Clone, Copy)]
pub struct TableSchema<'a> {
    pub relation: &'a Arc<Relation>,
    pub plain: &'a Serializers,
    /// The topic's name for people, with `{column.NAME}` in place of a row's value.
    pub label: &'a str,
}

impl Schemas {
    /// `None` if the sink's format needs no registry.
    pub fn new(settings: &KafkaSettings) -> Result<Option<Self>> {
        let Some((registry, schema_type)) =
            settings.registry.clone().zip(settings.messages.format.schema_type())
        else {
            return Ok(None);
        };
        let registry = registry?;
        let (registers, registry) = (registry.registers, Registry::new(registry, schema_type)?);
        Ok(Some(Self { registry, registers, settled: HashMap::new() }))
    }

    pub fn greet(&mut self) -> Result<()> {
        self.registry.greet()
    }

    /// Finds or registers the topic's schemas.
    pub fn settle(&mut self, table: TableSchema<'_>, topic: &str) -> Result<Registered> {
        let place = (topic.to_owned(), table.relation.oid);
        if let Some(known) =
            self.settled.get(&place).into_iter().flatten().find(|it| it.plain == *table.plain)
        {
            return Ok(known.registered.clone());
        }
        let Proposals { key, value, .. } = self.propose(table, topic)?;
        let [key_subject, value_subject] = table.subjects(topic);
        let key = key.map(|key| self.settle_subject(table, &key_subject, key)).transpose()?;
        let (key_id, key) = key.unzip();
        let (value_id, value) = self.settle_subject(table, &value_subject, value)?;
        let serializers = Arc::new(Serializers { key, key_fields: table.plain.key_fields.clone(), value });
        let registered = Registered { ids: [key_id, Some(value_id)], serializers };
        let shapes = self.settled.entry(place).or_default();
        shapes.truncate(MOST_SHAPES - 1);
        shapes.insert(0, Settled { plain: table.plain.clone(), registered: registered.clone() });
        Ok(registered)
    }

    fn settle_subject(
        &mut self,
        table: TableSchema<'_>,
        subject: &Subject<'_>,
        proposal: Proposal,
    ) -> Result<(u32, Serializer)> {
        let answer = match proposal.id {
            Some(id) => Ok(id),
            None if self.registers => self.registry.register(subject, &proposal.text)?,
            None => self.registry.look_up(subject, &proposal.text)?,
        };
        match answer {
            Ok(id) => {
                table.displacements(&proposal).for_each(|warning| warning.log());
                Ok((id, proposal.serializer))
            }
            Err(refusal) => {
                proposal.stand_in.clone().ok_or_else(|| table.refused(subject, &proposal, refusal))
            }
        }
    }

    /// What would keep [`Self::settle`] from working for any of the table's topics. It registers nothing.
    pub fn problems(&mut self, table: TableSchema<'_>) -> Result<Vec<Diagnostic>> {
        let mut problems = Vec::new();
        let topics = self.known_topics(table)?;
        if topics.is_empty() && !self.registers {
            let (Proposals { value, .. }, [_, subject]) =
                (table.propose_afresh(), table.subjects(table.label));
            problems.push(table.refused(&subject, &value, Refusal::Missing));
        }
        for (topic, Proposals { key, value, .. }) in topics {
            for (subject, proposal) in table.subjects(&topic).iter().zip([key, Some(value)]) {
                let Some(proposal) = proposal.filter(|it| it.id.is_none() && it.stand_in.is_none()) else {
                    continue;
                };
                let answer = match self.registers {
                    true => self.registry.test(subject, &proposal.text)?,
                    false => self.registry.look_up(subject, &proposal.text)?.map(drop),
                };
                problems.extend(table.displacements(&proposal));
                problems.extend(answer.err().map(|refusal| {
                    let problem = table.refused(subject, &proposal, refusal);
                    // The right to register a schema need not include the right to test one.
                    let is_unknown = self.registers && problem.code == Code::MissingPrivilege;
                    if is_unknown { problem.with_severity(Severity::Warning) } else { problem }
                }));
            }
        }
        let mut seen = HashSet::new();
        problems.retain(|problem| seen.insert(problem.clone()));
        Ok(problems)
    }

    /// Each subject with the schema that it needs. A routed table's last ones are for any topic that is yet to come.
    pub fn texts(&mut self, table: TableSchema<'_>) -> Result<Vec<(String, String)>> {
        let mut topics = self.known_topics(table)?;
        topics.extend(table.is_routed().then(|| (table.label.to_owned(), table.propose_afresh())));
        let texts = topics.into_iter().flat_map(|(topic, Proposals { key, value, .. })| {
            let subjects = table.subjects(&topic).into_iter().zip([key, Some(value)]);
            subjects.filter_map(|(subject, proposal)| Some((subject.name, proposal?.text)))
        });
        Ok(texts.collect())
    }

    /// The table's one topic, or those of its `{column.NAME}` topics that the registry has a subject for.
    fn known_topics(&mut self, table: TableSchema<'_>) -> Result<Vec<(String, Proposals)>> {
        if !table.is_routed() {
            return Ok(vec![(table.label.to_owned(), self.propose(table, table.label)?)]);
        }
        let is_own = TopicTemplate::matcher(table.label);
        let subjects = self.registry.subjects()?;
        let topics = subjects.iter().filter_map(|subject| subject.strip_suffix("-value"));
        let topics: BTreeSet<_> = topics.filter(|it| is_own(it)).collect();
        let proposed = topics.into_iter().map(|topic| Ok((topic.to_owned(), self.propose(table, topic)?)));
        // `{table}_{column.region}` for `orders` also matches the topics of `orders_archive`.
        proposed.filter(|it| !matches!(it, Ok((_, Proposals { knows_table: false, .. })))).collect()
    }

    fn propose(&mut self, table: TableSchema<'_>, topic: &str) -> Result<Proposals> {
        let [key, value] = table.subjects(topic);
        let keys = if table.plain.key.is_none() { Vec::new() } else { self.registry.versions(&key)? };
        Ok(subject::propose(table.relation, table.plain, &keys, &self.registry.versions(&value)?))
    }
}

impl<'a> TableSchema<'a> {
    fn is_routed(self) -> bool {
        self.label.contains('{')
    }

    fn subjects(self, topic: &str) -> [Subject<'a>; 2] {
        ["key", "value"].map(|role| Subject {
            name: format!("{topic}-{role}"),
            label: format!("{}-{role}", self.label),
            table: &self.relation.name,
        })
    }

    fn propose_afresh(self) -> Proposals {
        subject::propose(self.relation, self.plain, &[], &[])
    }

    fn refused(self, subject: &Subject<'_>, proposal: &Proposal, refusal: Refusal) -> Diagnostic {
        let (table, label) = (&self.relation.name, &subject.label);
        let mut changes = proposal.changes.as_slice();
        let (message, remedy, reason) = match refusal {
            Refusal::Incompatible(reason) => {
                // Beside a type that cannot be read as the old one, other changes are hardly the cause.
                let retyped = changes.iter().filter(|it| it.kind == ChangeKind::Retyped).count();
                changes = if retyped > 0 { &changes[..retyped] } else { changes };
                let [name, topic] = [table.to_string(), next_topic(self.label)].map(Value::from);
                let remedy = format!(
                    "send this table to a new topic, by adding `topics = {{ {name} = {topic} }}` to the sink and \
                     restarting; or relax the subject's compatibility level; or undo the migration, and run \
                     `walmask resync {table}`"
                );
                (
                    format!("subject {label} cannot take the new schema of {}", self.relation.name),
                    remedy,
                    format!(": {reason}"),
                )
            }
            Refusal::Missing => {
                let remedy = format!(
                    "register what `walmask schemas` prints, and run `walmask resync {table}` if the table has had \
                     another migration since; or set mode = \"register\""
                );
                (format!("subject {label} lacks the schema of {table}"), remedy, String::new())
            }
            Refusal::Other(problem) => return problem,
        };
        let named = changes.iter().take(MOST_COLUMNS);
        let mut named: Vec<_> =
            named.map(|it| format!("{} {}", table.column(&it.column), it.kind.predicate())).collect();
        named.extend(
            (changes.len() > MOST_COLUMNS).then(|| format!("{} more differ", changes.len() - MOST_COLUMNS)),
        );
        let Some(first) = changes.first() else {
            return Diagnostic::error(Code::SchemaRefused, message + &reason, remedy).in_table(table);
        };
        let message = format!("{message}, in which {}{reason}", named.join(", "));
        Diagnostic::error(Code::SchemaRefused, message, remedy).in_column(table, &first.column)
    }

    fn displacements(self, proposal: &Proposal) -> impl Iterator<Item = Diagnostic> {
        proposal.displaced.iter().map(move |(column, field)| {
            let (table, label) = (&self.relation.name, self.label);
            let message = format!(
                "{} is field `{field}` in topic {label}, where its own name has stood for another column",
                table.column(column)
            );
            let remedy = "have consumers read that field, or give the table a new topic under `topics`";
            Diagnostic::warning(Code::SchemaRefused, message, remedy).in_column(table, column)
        })
    }
}

/// `orders.v2` after `orders`, and `orders.v3` after that.
fn next_topic(label: &str) -> String {
    let numbered =
        label.rsplit_once(".v").and_then(|(stem, version)| Some((stem, version.parse::<u16>().ok()?)));
    let (stem, version) = numbered.unwrap_or((label, 1));
    format!("{stem}.v{}", u32::from(version) + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggested_topic_is_never_the_present_one() {
        let next = ["a.visits", "a.v2", "a.{column.v}"].map(next_topic);
        assert_eq!(next, ["a.visits.v2", "a.v3", "a.{column.v}.v2"]);
    }

    #[test]
    fn a_label_matches_its_own_topics() {
        let is_own = TopicTemplate::matcher("a.{column.x}.b");
        assert_eq!(["a.eu.b", "a..b", "axeu.b", "a.eu.b.v2"].map(is_own), [true, true, false, false]);
    }
}
