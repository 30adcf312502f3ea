//! Kafka Connect's single message transforms, and the predicates that choose their topics.

mod extraction;
mod masks;
mod routers;

use super::connector::Connector;
use super::draft::Draft;
use super::routing::{Predicate, Reach, Routing, TopicPattern};

/// These change what consumers see, and hide nothing.
const HARMLESS: [&str; 6] = [
    "InsertField",
    "InsertHeader",
    "SetSchemaMetadata",
    "PartitionRouting",
    "TimezoneConverter",
    "ValueToKey",
];

/// What the transforms so far have done.
struct Chain {
    is_flat: bool,
    is_rerouted: bool,
    /// Whether something that is not carried over has named the topics.
    has_unknown_topics: bool,
}

struct Transform<'a> {
    connector: &'a mut Connector,
    /// `transforms.NAME`.
    key: String,
    routing: &'a mut Routing,
}

/// Why a transform cannot be carried over.
type Refusal = &'static str;

const UNUSUAL_TOPICS: Refusal = "its predicate is about topics that are not named as usual";

pub fn carry(connector: &mut Connector, draft: &mut Draft, routing: &mut Routing) {
    let has_unknown_topics = connector.has("topic.naming.strategy");
    let mut chain = Chain { is_flat: false, is_rerouted: false, has_unknown_topics };
    let tombstones = connector.flag("tombstones.on.delete").unwrap_or(true);
    if !tombstones {
        draft.sink.set("tombstones", false);
    }
    for name in connector.take_list("transforms") {
        let mut transform = Transform { connector, key: format!("transforms.{name}"), routing };
        if let Err(why) = transform.carry(draft, &mut chain, tombstones) {
            let key = transform.key;
            connector.discard_under(&format!("{key}."));
            connector.refuse(&key, why);
        }
    }
    connector.discard_under("predicates");

    let skipped = connector.take_list("skipped.operations");
    let skips = |op: &str| skipped.iter().any(|it| it.eq_ignore_ascii_case(op));
    if ["c", "u", "d"].into_iter().any(skips) {
        connector.refuse("skipped.operations", "walmask sends every insert, update and delete");
    } else if skips("none") && !chain.is_flat {
        draft.sink.set("truncates", true);
    }
}

impl Transform<'_> {
    fn own(&self, setting: &str) -> String {
        format!("{}.{setting}", self.key)
    }

    fn take(&mut self, setting: &str) -> Option<String> {
        self.connector.take(&self.own(setting))
    }

    fn take_list(&mut self, setting: &str) -> Vec<String> {
        self.connector.take_list(&self.own(setting))
    }

    fn carry(&mut self, draft: &mut Draft, chain: &mut Chain, tombstones: bool) -> Result<(), Refusal> {
        let class = self.take("type").ok_or("it has no `type`")?;
        let is_standard =
            ["org.apache.kafka.connect.transforms.", "io.debezium."].iter().any(|it| class.starts_with(it));
        let name = class.rsplit('.').next().filter(|_| is_standard).unwrap_or_default();
        let (name, side) = name.split_once('$').unwrap_or((name, ""));
        match name {
            "MaskField" => masks::mask(self, draft, chain, side == "Key"),
            "ReplaceField" if side == "Value" => masks::exclude(self, draft, chain),
            "ExtractNewRecordState" => extraction::flatten(self, draft, chain, tombstones),
            "ExtractField" if side == "Key" => extraction::extract_key(self, draft, chain),
            "ExtractField" => extraction::extract_row(self, draft, chain),
            "RegexRouter" => {
                routers::route(self, chain, ["regex", "replacement"]);
                Ok(())
            }
            "ByLogicalTableRouter" | "ToLogicalTopicRouter" => {
                routers::route_logical_table(self, chain);
                Ok(())
            }
            "TimestampRouter" => {
                routers::skip_router(self, chain, "set `topic`, which cannot hold a time");
                Ok(())
            }
            "EventRouter" => {
                routers::refuse_outbox(self);
                Ok(())
            }
            _ if HARMLESS.contains(&name) => {
                self.discard();
                self.connector.skip(&self.key, "check the consumers");
                Ok(())
            }
            _ => Err("walmask does not know what this transform leaves out"),
        }
    }

    fn discard(&mut self) {
        self.connector.discard_under(&self.own(""));
    }

    /// The pattern of its TopicNameMatches and whether that is negated, unless it applies to every row.
    fn topic_condition(&mut self) -> Result<Option<(String, bool)>, Refusal> {
        let negated = self.connector.flag(&self.own("negate")).unwrap_or(false);
        let Some(name) = self.take("predicate") else { return Ok(None) };
        let setting =
            |key: &str| self.connector.peek(&format!("predicates.{name}.{key}")).unwrap_or_default();
        match setting("type").rsplit('.').next() {
            Some("RecordIsTombstone") if negated => Ok(None),
            Some("TopicNameMatches") => Ok(Some((setting("pattern").to_owned(), negated))),
            _ => Err("its predicate is not about the topic's name"),
        }
    }

    fn predicate(&mut self, chain: &Chain) -> Result<Option<Predicate>, Refusal> {
        let Some((pattern, is_negated)) = self.topic_condition()? else { return Ok(None) };
        if chain.has_unknown_topics {
            return Err(UNUSUAL_TOPICS);
        }
        let pattern = TopicPattern::new(&pattern).ok_or("its predicate's pattern works only in Java")?;
        Ok(Some(Predicate { pattern, is_negated }))
    }

    fn reach(&self, predicate: Option<&Predicate>) -> Reach {
        predicate.map_or(Reach::All, |it| self.routing.reach(it))
    }
}
