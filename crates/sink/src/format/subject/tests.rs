//! Migrations against subjects in memory. `tests/suite/kafka` has Confluent's verdicts on the same texts.

use std::collections::HashMap;
use std::sync::Arc;

use proptest::prelude::*;
use walmask_core::event::{DataType, Field, Provenance, TableName};

use super::*;
use crate::format::connect::Value;
use crate::format::debezium::EventEncoder;
use crate::format::options::{DebeziumOptions, DecimalMode, KeyOptions};

const ENCODINGS: [Encoding; 3] = [Encoding::Avro, Encoding::Protobuf, Encoding::JsonSchema];

/// From `attnum:name` or `attnum:name:type`, where the type is `text` unless stated. The first is the key.
fn table(oid: Oid, columns: &str) -> Arc<Relation> {
    let fields = columns.split(' ').enumerate().map(|(index, column)| {
        let parts: Vec<_> = column.split(':').collect();
        let (type_name, is_key) = (*parts.get(2).unwrap_or(&"text"), index == 0);
        let mut data_type = DataType::named(type_name.trim_end_matches("[]"));
        data_type.array_delimiter = type_name.ends_with("[]").then_some(b',');
        data_type.scalar.labels = parts.iter().skip(3).map(|label| label.to_string()).collect();
        let source = Provenance {
            number: parts[0].parse().ok(),
            not_null: is_key,
            key_place: is_key.then_some(1),
            ..<_>::default()
        };
        Field {
            name: parts[1].to_owned(),
            data_type,
            identity: is_key,
            source,
            constant: None,
            missing: None,
        }
    });
    Arc::new(Relation { oid, name: TableName::new("public", "t"), fields: fields.collect() })
}

struct Topic {
    encoding: Encoding,
    key: KeyOptions,
    keys: Vec<Stored>,
    values: Vec<Stored>,
}

impl Topic {
    fn new(encoding: Encoding) -> Self {
        Self { encoding, key: <_>::default(), keys: Vec::new(), values: Vec::new() }
    }

    fn with_value(encoding: Encoding, text: &str) -> Self {
        Self { values: vec![Stored { id: 0, text: text.to_owned() }], ..Self::new(encoding) }
    }

    fn propose(&self, oid: Oid, columns: &str) -> Proposals {
        let (relation, encoding) = (table(oid, columns), self.encoding);
        let options = DebeziumOptions {
            key: self.key.clone(),
            encoding,
            server_name: "s".into(),
            decimal: DecimalMode::Precise,
            flatten: None,
        };
        let required: Vec<_> = relation.fields.iter().map(|field| field.identity).collect();
        let plain = EventEncoder::new("db", &relation, &required, &options).unwrap().serializers;
        propose(&relation, &plain, &self.keys, &self.values)
    }

    /// Registers what is new, and gives the value's proposal.
    fn send(&mut self, oid: Oid, columns: &str) -> Proposal {
        let Proposals { key, value, .. } = self.propose(oid, columns);
        for (proposal, versions) in [(&key.unwrap(), &mut self.keys), (&value, &mut self.values)] {
            versions.extend(
                proposal
                    .id
                    .is_none()
                    .then(|| Stored { id: versions.len() as u32, text: proposal.text.clone() }),
            );
        }
        value
    }
}

/// As `name=number`.
fn numbers(proposal: &Proposal) -> String {
    let fields = proposal.serializer.schema().row().iter().map(|it| format!("{}={}", it.name, it.number));
    fields.collect::<Vec<_>>().join(" ")
}

fn names(proposal: &Proposal) -> Vec<&str> {
    proposal.serializer.schema().row().iter().map(|it| it.name.as_str()).collect()
}

#[test]
fn numbers_outlast_a_restore_even_to_the_same_oid() {
    for restored in [1, 2] {
        let mut topic = Topic::new(Encoding::Protobuf);
        topic.send(1, "1:id 2:gone 3:city 4:nick");
        assert_eq!(numbers(&topic.send(restored, "1:id 2:city 3:nick 4:new")), "id=1 city=3 nick=4 new=5");
        let renamed = topic.send(restored, "1:id 2:town 3:nick 4:new");
        assert_eq!(numbers(&renamed), "id=1 town=3 nick=4 new=5");
        assert!(renamed.text.contains("reserved 2;"));
    }
}

#[test]
fn a_new_column_of_a_restored_table_is_not_the_one_that_was_dropped_from_its_end() {
    let mut topic = Topic::new(Encoding::Protobuf);
    topic.send(1, "1:id 2:gone");
    assert_eq!(numbers(&topic.propose(2, "1:id 2:new").value), "id=1 new=3");
    topic.send(1, "1:id");
    assert_eq!(numbers(&topic.propose(1, "1:id 2:new").value), "id=1 new=3");
    assert_eq!(numbers(&topic.propose(2, "1:id 2:gone:int4").value), "id=1 gone_2=3");
    assert_eq!(numbers(&topic.propose(2, "1:id 2:gone").value), "id=1 gone=2");
}

#[test]
fn a_column_that_was_withheld_after_a_rename_gets_its_number_back() {
    let mut topic = Topic::new(Encoding::Protobuf);
    topic.send(1, "1:id 2:city 3:nick");
    topic.send(1, "1:id 3:nick");
    assert_eq!(numbers(&topic.send(1, "1:id 2:town 3:nick")), "id=1 town=2 nick=3");
}

#[test]
fn a_name_stays_with_its_first_column() {
    let mut topic = Topic::new(Encoding::Avro);
    topic.send(1, "1:id 2:a 3:b 4:price");
    assert_eq!(names(&topic.send(1, "1:id 2:b 3:a 4:price 5:next")), ["id", "a", "b", "price", "next"]);
    let replaced = topic.send(1, "1:id 2:b 5:price 6:a");
    assert_eq!(names(&replaced), ["id", "a", "next", "a_6"]);
    assert_eq!(replaced.displaced, [("price".into(), "next".into()), ("a".into(), "a_6".into())]);
}

#[test]
fn an_avro_field_has_each_former_name_as_an_alias() {
    let mut topic = Topic::new(Encoding::Avro);
    for (oid, columns) in [(1, "1:id 3:a"), (1, "1:id 3:b"), (2, "1:id 2:b")] {
        topic.send(oid, columns);
    }
    assert_eq!(avro::read(&topic.send(2, "1:id 2:c").text).unwrap().fields[1].aliases, ["a", "b"]);
}

#[test]
fn a_key_keeps_its_schema_through_a_rename_a_label_and_a_restore() {
    for encoding in ENCODINGS {
        let mut topic = Topic::new(encoding);
        for (oid, columns) in
            [(1, "2:mood:enum:a"), (1, "2:mood:enum:a:b"), (1, "2:вид:enum:a:b"), (2, "1:вид:enum:a:b")]
        {
            topic.send(oid, columns);
        }
        assert_eq!(names(&topic.propose(2, "1:kind:enum:c").key.unwrap()), ["mood"]);
        assert_eq!(topic.keys.len(), 1);
    }
}

#[test]
fn a_bare_key_keeps_its_schema_through_a_label_and_names_its_column_when_it_cannot() {
    for encoding in ENCODINGS {
        let mut topic = Topic::new(encoding);
        topic.key.column = Some("id".to_owned());
        ["1:id:enum:a", "1:id:enum:a:b"].into_iter().for_each(|shape| drop(topic.send(1, shape)));
        assert_eq!(topic.keys.len(), 1);
        let retyped = topic.propose(1, "1:id:int4").key.unwrap();
        assert_eq!(retyped.changes, [ColumnChange { column: "id".to_owned(), kind: ChangeKind::Retyped }]);
    }
}

#[test]
fn a_column_that_becomes_the_key_stays_optional_in_values() {
    for encoding in [Encoding::Avro, Encoding::JsonSchema] {
        let mut topic = Topic::new(encoding);
        let is_key_optional = |proposal: Proposal| proposal.serializer.schema().row()[0].schema.optional;
        assert!(!is_key_optional(topic.send(1, "1:id 2:code")));
        assert!(is_key_optional(topic.send(1, "2:code 1:id")));
        assert!(is_key_optional(topic.send(1, "3:new 1:id 2:code")));
        assert!(topic.propose(1, "3:new 1:id 2:code").value.id.is_some());
    }
}

#[test]
fn an_older_shape_gets_its_older_version() {
    for encoding in ENCODINGS {
        let mut topic = Topic::new(encoding);
        let shapes = ["1:id 2:n:int4 3:tags:text[]", "1:id 2:n:int8 4:x:money", "1:id 2:m:int8"];
        shapes.into_iter().for_each(|shape| drop(topic.send(1, shape)));
        assert_eq!(shapes.map(|shape| topic.propose(1, shape).value.id), [Some(0), Some(1), Some(2)]);
        // So does another database, whose schemas were registered ahead of its migrations.
        assert_eq!(
            shapes.map(|it| topic.propose(2, it).value.stand_in.map(|it| it.0)),
            [Some(0), Some(1), Some(2)]
        );
    }
}

#[test]
fn a_version_with_another_meaning_does_not_stand_in() {
    for encoding in [Encoding::Avro, Encoding::JsonSchema] {
        let mut topic = Topic::new(encoding);
        topic.send(1, "1:id 2:at:timestamp");
        assert!(topic.propose(2, "1:id 2:at:interval").value.stand_in.is_none());
    }
}

#[test]
fn avro_fields_without_a_note_are_found_by_how_their_names_were_made() {
    let record = |fields: &[&str]| {
        let fields: Vec<_> =
            fields.iter().map(|name| serde_json::json!({"name": name, "type": "string"})).collect();
        let row = serde_json::json!({"type": "record", "name": "Value", "namespace": "s.public.t", "fields": fields});
        Topic::with_value(Encoding::Avro, &row.to_string())
    };
    let topic = record(&["id", "___", "____4", "____5"]);
    assert_eq!(names(&topic.propose(1, "1:id 4:пол 5:год").value), ["id", "____4", "____5"]);
    assert_eq!(names(&topic.propose(1, "1:id 2:имя 3:пол 4:год").value), ["id", "___", "____4", "____5"]);
    assert_eq!(names(&record(&["id", "_u044f"]).propose(1, "1:id 2:я").value), ["id", "_u044f"]);
}

#[test]
fn protobuf_of_0_1_0_is_numbered_by_attnum_unless_the_table_was_restored() {
    let text = "syntax = \"proto2\"; package s.public.t;
        message Value { optional string id = 1; optional string city = 3; optional string nick = 4; }";
    let topic = Topic::with_value(Encoding::Protobuf, text);
    assert_eq!(numbers(&topic.propose(1, "1:id 3:town 4:nick").value), "id=1 town=3 nick=4");
    assert_eq!(numbers(&topic.propose(1, "1:id 2:city 3:nick 4:new").value), "id=1 city=3 nick=4 new=5");
    assert_eq!(numbers(&topic.propose(1, "1:id 3:city 4:new:int4").value), "id=1 city=3 new=5");
}

#[test]
fn a_registered_form_that_has_no_room_for_a_value_says_so() {
    let text = "syntax = \"proto3\"; message Envelope { Value after = 2; message Value { repeated string tags = 1; } }";
    let repeated = Topic::with_value(Encoding::Protobuf, text).send(1, "1:id 2:tags:text[]").serializer;
    let number = Topic::new(Encoding::JsonSchema).send(1, "1:id 2:x:float8[]").serializer;
    let row = |element| [Value::Null, Value::List(vec![element])];
    assert_eq!([Value::Text("".into()), Value::Null].map(|it| repeated.misfit(&row(it))), [None, Some(1)]);
    assert_eq!([Value::Null, Value::Double(f64::NAN)].map(|it| number.misfit(&row(it))), [None, Some(1)]);
}

#[test]
fn a_type_that_cannot_be_read_as_the_old_one_is_the_first_change() {
    for encoding in ENCODINGS {
        let mut topic = Topic::new(encoding);
        topic.send(1, "1:id 2:wide:int4 3:gone 4:bad");
        let changes = topic.send(1, "1:id 2:wide:int8 4:bad:int4 5:new").changes;
        let kinds: Vec<_> = changes.iter().map(|it| (it.column.as_str(), it.kind)).collect();
        use ChangeKind::*;
        assert_eq!(kinds, [("bad", Retyped), ("wide", Widened), ("new", Added), ("gone", Dropped)]);
    }
}

#[derive(Debug, Clone)]
enum Migration {
    Add(&'static str),
    Drop(usize),
    Rename(usize, &'static str),
    Restore,
}

fn migration() -> impl Strategy<Value = Migration> {
    let name = || prop::sample::select(&["a", "b", "a_3", "a-b", "a_b", "aB", "имя", "пол", "___"][..]);
    prop_oneof![
        3 => name().prop_map(Migration::Add),
        1 => (0..9usize).prop_map(Migration::Drop),
        2 => (0..9usize, name()).prop_map(|(column, name)| Migration::Rename(column, name)),
        1 => Just(Migration::Restore),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..walmask_core::seeded() })]

    #[test]
    fn a_field_never_stands_for_two_columns(migrations in prop::collection::vec(migration(), 1..12), is_avro: bool) {
        let mut topic = Topic::new(if is_avro { Encoding::Avro } else { Encoding::Protobuf });
        // Each column is its step, attnum and name.
        let (mut columns, mut oid, mut last_attnum) = (vec![(usize::MAX, 1, "id")], 1, 1);
        let (mut owners, mut numbered) = (HashMap::new(), HashMap::new());
        // Across a restore a column is its name, so a new one with a dropped one's name is that one again.
        let mut dropped: Vec<(&str, Oid)> = Vec::new();
        let mut former: Vec<(&str, usize)> = Vec::new();
        topic.send(oid, "1:id");
        for (step, migration) in migrations.into_iter().enumerate() {
            let (count, is_free) = (columns.len(), |name| columns.iter().all(|it| it.2 != name));
            match migration {
                Migration::Add(name) if is_free(name) && dropped.iter().all(|it| it.0 != name || it.1 == oid) => {
                    last_attnum += 1;
                    columns.push((step, last_attnum, name));
                }
                Migration::Drop(column) if column % count > 0 => dropped.push((columns.remove(column % count).2, oid)),
                // For a name to pass to an earlier column may look like a restore.
                Migration::Rename(column, name)
                    if former.iter().any(|&(it, attnum)| it == name && attnum > columns[column % count].1) => continue,
                Migration::Rename(column, name) if is_free(name) => columns[column % count].2 = name,
                Migration::Restore => {
                    columns.iter_mut().zip(1..).for_each(|(column, attnum)| column.1 = attnum);
                    (oid, last_attnum) = (oid + 1, count);
                }
                _ => continue,
            }
            let shape = columns.iter().map(|(_, attnum, name)| format!("{attnum}:{name}")).collect::<Vec<_>>().join(" ");
            former.extend(columns.iter().map(|&(_, attnum, name)| (name, attnum)));
            let sent = topic.send(oid, &shape);
            for ((column, ..), member) in columns.iter().zip(sent.serializer.schema().row()) {
                prop_assert_eq!(owners.entry(member.name.clone()).or_insert(*column), column, "{}", shape);
                if !is_avro {
                    prop_assert_eq!(owners.entry(member.number.to_string()).or_insert(*column), column, "{}", shape);
                    prop_assert_eq!(*numbered.entry(*column).or_insert(member.number), member.number, "{}", shape);
                }
            }
            prop_assert!(topic.propose(oid, &shape).value.id.is_some(), "{} is registered again", shape);
            prop_assert_eq!(topic.keys.len(), 1, "{}", shape);
        }
    }
}
