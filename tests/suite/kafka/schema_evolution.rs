//! Fields keep their names and numbers through migrations, restores and upgrades.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::confluent::Registry;
use crate::harness::kafka::Broker;
use crate::harness::{Lab, Running, manual, python};

/// Every text is its column's first name. `tests/fixtures/schemas-0.1.0.jsonl` has this table's schemas.
const PEOPLE: &str = r#"
    create type mood as enum ('calm');
    create table people (id int, mood mood default 'calm', gone text default 'gone', city text default 'city',
        nick text default 'nick', "имя" text default 'имя', "пол" text default 'пол', price numeric(6,2) default 1.5,
        tags text[], ratio float8 default 0.5, primary key (id, mood));
    insert into people (id) values (1)"#;
const TOUCH: &str = "update people set ratio = 0.5";

/// As after a disaster: the columns' numbers close up, and walmask has no state.
fn dump_restore_and_forget(lab: &Lab) {
    lab.walmask(&["teardown"]).succeeded();
    fs::remove_dir_all(lab.path("state")).ok();
    let mut dump = Command::new(lab.cluster.program("pg_dump"));
    let dump = Running::start(dump.args(["--clean", "--table=people", &lab.url()])).wait().succeeded().stdout;
    let mut restore = Command::new(lab.cluster.program("psql"));
    Running::with_input(restore.args(["--set=ON_ERROR_STOP=1", &lab.url()]), dump).wait().succeeded();
}

/// Each message's row, as a consumer that has the latest schema reads it, without its NULLs.
fn rows(registry: &Registry, broker: &Broker, format: &str) -> Vec<Value> {
    let mut script = python::script("consume.py");
    script.args([&broker.address, format, &broker.prefixed("people"), &registry.url, "latest"]);
    let rows = Running::start(&mut script).wait().succeeded().stdout;
    let row = |line| {
        let mut row = serde_json::from_str::<Value>(line).unwrap()[1]["after"].take();
        row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        row
    };
    rows.lines().map(row).collect()
}

fn keys(broker: &Broker) -> BTreeSet<Vec<u8>> {
    broker.messages().into_iter().filter_map(|message| message.key).collect()
}

/// Gives the first row and the last.
fn migrate(format: &'static str) -> [Value; 2] {
    let registry = Registry::start(format);
    let (lab, broker) = registry.lab(PEOPLE, "{table}");
    lab.catch_up();
    lab.sql(r#"alter table people drop gone, drop "имя", drop price, drop tags"#);
    lab.sql("alter table people rename city to town; alter table people rename id to uid; alter type mood add value 'glad'");
    lab.sql(TOUCH);
    lab.catch_up();
    dump_restore_and_forget(&lab);
    lab.sql(
        r#"alter table people add odd_name text default 'odd_name', add "oddName" text default 'oddName'"#,
    );
    lab.catch_up();
    lab.sql(&format!("alter table people rename nick to handle; {TOUCH}"));
    lab.catch_up();

    assert_eq!(keys(&broker).len(), 1);
    let mut rows = rows(&registry, &broker, format);
    assert_eq!(registry.versions(&broker.prefixed("people-value")).len(), 4);
    [rows.remove(0), rows.pop().unwrap()]
}

#[test]
fn avro_and_protobuf_fields_stay_with_their_columns() {
    let first =
        json!({"uid": 1, "mood": "calm", "town": "city", "handle": "nick", "____7": "пол", "ratio": 0.5});
    let mut last = first.clone();
    (last["odd_name"], last["oddName"]) = ("odd_name".into(), "oddName".into());
    for format in ["avro", "protobuf"] {
        assert_eq!(migrate(format), [first.clone(), last.clone()], "{format}");
    }
}

#[test]
fn json_schema_takes_dropped_and_renamed_columns() {
    let last = json!({
        "uid": 1, "mood": "calm", "town": "city", "handle": "nick", "пол": "пол", "ratio": 0.5,
        "odd_name": "odd_name", "oddName": "oddName",
    });
    assert_eq!(migrate("json-schema")[1], last);
}

#[test]
fn a_float_is_a_plain_number_in_json_schema_and_nan_is_an_error() {
    let registry = Registry::start("json-schema");
    let (lab, broker) = registry.lab(PEOPLE, "{table}");
    lab.sql("update people set ratio = 'NaN'");
    lab.try_catch_up().failed("value-unsupported").says("public.people.ratio");

    let schema: Value =
        serde_json::from_str(&registry.versions(&broker.prefixed("people-value"))[0]).unwrap();
    let ratio = &schema["properties"]["after"]["oneOf"][1]["properties"]["ratio"]["oneOf"];
    assert_eq!(*ratio, json!([{"type": "null"}, {"type": "number", "connect.type": "float64"}]));
}

#[test]
fn the_subjects_of_0_1_0_are_found_under_lookup_and_continued_after_a_restore() {
    let fixture = fs::read_to_string(manual::path("tests/fixtures/schemas-0.1.0.jsonl")).unwrap();
    let lines: Vec<_> = fixture.lines().collect();
    for (format, lines) in ["avro", "protobuf", "json-schema"].into_iter().zip(lines.chunks(2)) {
        let registry = Registry::start(format);
        let (lab, broker) = registry.lab(PEOPLE, "{table}");
        let lines = lines.join("\n").replace("shop.public.people-", &broker.prefixed("people-"));
        assert_eq!(registry.register(lines.lines()), [1, 2]);
        lab.set("sinks.0.server_name", "shop");
        lab.set("sinks.0.registry.mode", "lookup");
        lab.catch_up();

        lab.sql(r#"alter table people drop gone, drop tags; alter type mood add value 'glad'"#);
        dump_restore_and_forget(&lab);
        lab.set("sinks.0.registry.mode", "register");
        lab.catch_up();

        let ids: Vec<_> =
            broker.messages().into_iter().map(|it| [it.key.unwrap()[4], it.value.unwrap()[4]]).collect();
        assert_eq!((ids, keys(&broker).len()), (vec![[1, 2], [1, 3]], 1), "{format}");
        let mut rows = rows(&registry, &broker, format);
        rows[0].as_object_mut().unwrap().remove("gone");
        assert_eq!((&rows[0], &rows[1]["nick"]), (&rows[1], &json!("nick")), "{format}");
    }
}

#[test]
fn each_routed_topic_has_its_own_numbers_also_under_lookup() {
    let registry = Registry::start("protobuf");
    let (lab, broker) = registry.lab(PEOPLE, "people.{column.id}");
    lab.catch_up();
    lab.sql("alter table people drop gone");
    dump_restore_and_forget(&lab);
    lab.sql("insert into people (id) values (2)");
    lab.set("sinks.0.registry.mode", "lookup");
    let refused = lab.walmask(&["check"]).refused("schema-refused");
    refused.says("people.{column.id}-value").says("public.people.gone is gone").never_says("people.1");

    registry.register(lab.walmask(&["schemas"]).succeeded().stdout.replace("{column.id}", "2").lines());
    lab.walmask(&["check"]).succeeded();
    lab.catch_up();

    let last = broker.messages().split_off(1);
    for (message, number) in last.iter().zip(["5", "4"]) {
        let read = registry.to_connect((&broker.prefixed(&message.topic), false), &message.value);
        let nick = &read["schema"]["fields"][1]["fields"][3];
        assert_eq!((&nick["field"], &read["payload"]["after"]["nick"]), (&json!("nick"), &json!("nick")));
        assert_eq!(nick["parameters"]["io.confluent.connect.protobuf.Tag"], number);
    }
    assert_eq!(last.len(), 2);
}
