//! `walmask import debezium`.

use serde_json::{Value, json};

use crate::harness::kafka::Broker;
use crate::harness::{Lab, Outcome, hash, manual};

fn import(lab: &Lab, mut settings: Value) -> Outcome {
    settings["connector.class"] = "io.debezium.connector.postgresql.PostgresConnector".into();
    settings.as_object_mut().unwrap().entry("topic.prefix").or_insert("inventory".into());
    settings["slot.name"] = lab.name.clone().into();
    settings["database.password"] = "a-secret".into();
    settings["value.converter.schemas.enable"] = false.into();
    lab.write("connector.json", format!("\u{feff}{:#}\r\n", json!({"name": "shop", "config": settings})));
    lab.walmask(&["import", "debezium", "connector.json"]).never_says("a-secret")
}

/// Like [`import`], with the broker's prefix before `inventory` in topics and in predicates about them.
/// The config gets the broker's login, and becomes the lab's.
fn import_for(lab: &Lab, broker: &Broker, mut settings: Value) -> Outcome {
    let login = broker.login.as_ref().unwrap();
    lab.env("KAFKA_BROKERS", &login.address);
    settings["topic.prefix"] = "inventory".into();
    let prefixed = settings.to_string().replace("inventory", &broker.prefixed("inventory"));
    let outcome = import(lab, serde_json::from_str(&prefixed).unwrap()).succeeded();
    let properties = toml::Value::from(login.properties.clone());
    lab.write(
        "config.toml",
        outcome.stdout.replace("\nbrokers =", &format!("\nproperties = {properties}\nbrokers =")),
    );
    outcome
}

/// The config that a connector gives, which must need no warning about `quiet`.
fn config_of(lab: &Lab, settings: Value, quiet: &str) -> Value {
    let outcome = import(lab, settings).succeeded().never_says(quiet);
    toml::from_str(&outcome.stdout).unwrap()
}

fn with(mut settings: Value, more: Value) -> Value {
    settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    settings
}

fn extracting(side: &str, field: &str) -> Value {
    json!({
        "transforms": "extract", "transforms.extract.field": field,
        "transforms.extract.type": format!("org.apache.kafka.connect.transforms.ExtractField${side}"),
    })
}

/// A RegexRouter for each pattern and replacement, named `r0`, `r1` and so on.
fn routing(routers: &[[&str; 2]]) -> Value {
    let names: Vec<_> = (0..routers.len()).map(|index| format!("r{index}")).collect();
    let mut settings = json!({"transforms": names.join(",")});
    for (name, [regex, replacement]) in names.iter().zip(routers) {
        settings[format!("transforms.{name}.type")] =
            "org.apache.kafka.connect.transforms.RegexRouter".into();
        settings[format!("transforms.{name}.regex")] = (*regex).into();
        settings[format!("transforms.{name}.replacement")] = (*replacement).into();
    }
    settings
}

/// Runs what was imported, and gives each message's topic and value.
fn run_imported(lab: &Lab, settings: Value) -> Value {
    let broker = Broker::shared();
    import_for(lab, &broker, settings);
    lab.catch_up();
    broker.messages().iter().map(|message| (message.topic.clone(), message.json())).collect()
}

#[test]
fn tables_masks_flattening_and_predicates_carry_over() {
    let lab = Lab::start(
        "create table customers (id int primary key, email text, ssn text, pin text, note text, age int, token text);
         create table staff (id int primary key, email text, phone text);
         create table audit (id int primary key, email text); create table ignored (id int primary key);
         insert into customers values (1, 'a@raw.test', 'raw', 'raw', 'abcraw', 36, 'raw');
         insert into staff values (1, 'b@raw.test', 'raw');
         insert into audit values (1, 'shown'); insert into ignored values (1);
         create table \"Audit\" (id int primary key, email text); insert into \"Audit\" values (1, 'raw')",
    );
    let sent = run_imported(
        &lab,
        json!({
            "table.include.list": r"public.customers, public\.(staff|audit)",
            "column.exclude.list": r".*\.pin",
            "column.mask.with.4.chars": "public.customers.ssn",
            "column.truncate.to.3.chars": r"public\.customers\.not[e]",
            "column.mask.hash.SHA-256.with.salt.a-secret": "public.customers.token",
            "transforms": "flat, Emails, numbers",
            "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
            "transforms.flat.add.fields": "op,table",
            "transforms.flat.delete.handling.mode": "rewrite",
            "transforms.Emails.type": "org.apache.kafka.connect.transforms.MaskField$Value",
            "transforms.Emails.fields": "email",
            "transforms.Emails.replacement": "${hidden}",
            "transforms.Emails.predicate": "isAudit",
            "transforms.Emails.negate": "true",
            "transforms.numbers.type": "org.apache.kafka.connect.transforms.MaskField$Value",
            "transforms.numbers.fields": "age,phone",
            "transforms.numbers.predicate": "isPeople",
            "predicates": "isAudit,isPeople",
            "predicates.isAudit.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
            "predicates.isAudit.pattern": "inventory.public.audit",
            "predicates.isPeople.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
            "predicates.isPeople.pattern": r".*\.public\.(customers|staff)",
        }),
    );

    let expected = json!({
        "inventory.public.Audit": {"id": 1, "email": "${hidden}", "__deleted": "false", "__op": "r", "__table": "Audit"},
        "inventory.public.audit": {"id": 1, "email": "shown", "__deleted": "false", "__op": "r", "__table": "audit"},
        "inventory.public.customers": {
            "id": 1, "email": "${hidden}", "ssn": "****", "note": "abc", "age": 0, "token": hash("raw"),
            "__deleted": "false", "__op": "r", "__table": "customers",
        },
        "inventory.public.staff":
            {"id": 1, "email": "${hidden}", "phone": "", "__deleted": "false", "__op": "r", "__table": "staff"},
    });
    assert_eq!(sent, expected);
}

#[test]
fn a_masked_key_and_a_list_of_included_columns_carry_over() {
    let lab = Lab::start(
        "create table users (email text primary key, name text, secret text); insert into users values ('raw', 'Ada', 'raw')",
    );
    let sent = run_imported(
        &lab,
        json!({
            "column.include.list": "public.users.(email|name)",
            "transforms": "key",
            "transforms.key.type": "org.apache.kafka.connect.transforms.MaskField$Key",
            "transforms.key.fields": "email,secret",
            "transforms.key.replacement": "x",
        }),
    );
    assert_eq!(sent["inventory.public.users"]["after"], json!({"email": "x", "name": "Ada"}));
}

#[test]
fn a_setting_that_hides_nothing_is_listed_in_the_config_and_beside_it() {
    let outcome =
        import(&Lab::start(""), json!({"heartbeat.interval.ms": 500, "time.precision.mode": "connect"}))
            .succeeded();
    for key in ["heartbeat.interval.ms", "time.precision.mode"] {
        assert!(outcome.stdout.contains(key) && outcome.stderr.contains(key), "{outcome}");
    }
}

#[test]
fn a_setting_that_may_hide_data_fails_the_import() {
    let lab = Lab::start("");
    let masked_where = |predicate: &str, first: &str| {
        json!({
            "transforms": format!("{first},m"), "transforms.m.type": "org.apache.kafka.connect.transforms.MaskField$Value",
            "transforms.m.fields": "email", "transforms.m.predicate": "p", "predicates.p.pattern": "people",
            "predicates.p.type": format!("org.apache.kafka.connect.transforms.predicates.{predicate}"),
            "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        })
    };
    for (settings, key) in [
        (json!({"transforms": "f", "transforms.f.type": "io.debezium.transforms.Filter"}), "transforms.f"),
        (json!({"transforms": "own", "transforms.own.type": "com.acme.MaskField$Value"}), "transforms.own"),
        (json!({"snapshot.select.statement.overrides": "public.users"}), "snapshot.select"),
        (json!({"column.exclude.list": ".*secret.*"}), "column.exclude.list"),
        (json!({"column.exclude.list": r"public\..*ssn"}), "column.exclude.list"),
        (json!({"table.exclude.list": "public.(?!orders).*"}), "table.exclude.list"),
        (json!({"schema.include.list": "crm.*", "table.include.list": ".*users"}), "schema.include.list"),
        (json!({"schema.include.list": "crm", "table.include.list": "public.users"}), "schema.include.list"),
        (extracting("Value", "source"), "transforms.extract"),
        (json!({"column.mask.with.many.chars": "public.users.ssn"}), "column.mask"),
        (json!({"column.exclude.list": r".*\.credit.card"}), "column.exclude.list"),
        (json!({"column.exclude.list": "${file:/etc/pii:columns}"}), "column.exclude.list"),
        (json!({"value.converter.rule.executors": "encrypt"}), "value.converter.rule"),
        (json!({"key.converter": "com.acme.Encrypting"}), "key.converter"),
        (json!({"skipped.operations": "d"}), "skipped.operations"),
        (masked_where("HasHeaderKey", ""), "transforms.m"),
        (masked_where("TopicNameMatches", "route"), "transforms.m"),
    ] {
        let outcome =
            import(&lab, settings).refused("not-imported").says(&format!("error[not-imported]: `{key}"));
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn a_file_that_is_no_postgres_connector_is_refused() {
    let lab = Lab::start("");
    for text in
        ["", "[]", r#"{"connector.class": "io.debezium.connector.mysql.MySqlConnector"}"#, &"[".repeat(9999)]
    {
        lab.write("connector.json", text);
        lab.walmask(&["import", "debezium", "connector.json"]).refused("config-syntax");
    }
}

#[test]
fn patterns_hide_all_that_they_hid_in_debezium() {
    let lab = Lab::start(
        r#"create table "user data" (id int primary key, work_email text, ssn text); create table audit_log (id int primary key);
           insert into "user data" values (1, 'raw', 'raw'); insert into audit_log values (1)"#,
    );
    let sent = run_imported(
        &lab,
        json!({
            "table.exclude.list": ".*audit.log", "column.exclude.list": ".*.email",
            "transforms": "m", "transforms.m.type": "org.apache.kafka.connect.transforms.MaskField$Value",
            "transforms.m.fields": "ssn", "transforms.m.predicate": "p", "predicates.p.pattern": "inventory.public.user_data",
            "predicates.p.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
        }),
    );
    assert_eq!(sent.as_object().unwrap().len(), 1);
    assert_eq!(sent["inventory.public.user_data"]["after"], json!({"id": 1, "ssn": ""}));
}

#[test]
fn a_mask_for_partitions_alone_is_refused_before_their_root_leaves() {
    let lab = Lab::start(
        "create table payments (id int primary key, card text) partition by hash (id);
         create table payments_p0 partition of payments for values with (modulus 1, remainder 0)",
    );
    let broker = Broker::shared();
    import_for(&lab, &broker, json!({"column.mask.with.4.chars": r"public\.payments_p.*\.card"}));
    lab.try_catch_up().refused("unknown-table").says("write public.payments");
}

#[test]
fn a_bare_key_a_bare_row_and_a_router_to_the_tables_name_give_the_same_messages() {
    // The topics are the tables' names, so those carry the broker's prefix.
    let broker = Broker::shared();
    let [users, orders] = ["users", "orders"].map(|table| broker.prefixed(table));
    let lab = Lab::start(&format!(
        "create table {users} (id text primary key, name text); create table {orders} (id int primary key);
         create table other (id int primary key); create schema crm; create table crm.{users} (id int primary key);
         insert into {users} values ('ada', 'Ada'); insert into {orders} values (7);
         insert into other values (1); insert into crm.{users} values (1)"
    ));
    let transforms = json!({
        "transforms": "extract,row,r0", "transforms.row.field": "after",
        "transforms.row.type": "org.apache.kafka.connect.transforms.ExtractField$Value",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "schema.include.list": "public", "table.whitelist": "public.other",
        "table.include.list": format!("public.({users}|{orders}),crm.{users}"),
    });
    let settings = with(extracting("Key", "id"), routing(&[[r"([^.]+)\.([^.]+)\.([^.]+)", "$3"]]));
    import_for(&lab, &broker, with(settings, transforms)).never_says("`transforms");
    lab.catch_up();
    lab.sql(&format!("delete from {users}"));
    lab.catch_up();

    let text = |bytes: &Option<Vec<u8>>| bytes.clone().map(|it| String::from_utf8(it).unwrap());
    let sent: Value =
        broker.messages().iter().map(|it| json!([it.topic, text(&it.key), text(&it.value)])).collect();
    let expected = json!([
        ["orders", "7", r#"{"id":7}"#],
        ["users", "ada", r#"{"id":"ada","name":"Ada"}"#],
        ["users", "ada", "null"],
        ["users", "ada", null],
    ]);
    assert_eq!(sent, expected);
}

#[test]
fn a_table_that_a_router_singles_out_gets_its_own_topic_exactly_once() {
    let lab = Lab::start(
        "create table users (id int primary key); create table orders (id int primary key);
         insert into users values (1); insert into orders values (2)",
    );
    let more = json!({"schema.include.list": "public", "exactly.once.support": "required"});
    let broker = Broker::shared();
    let settings = with(routing(&[["(.*).public.orders", "$1.sales"]]), more);
    let config = import_for(&lab, &broker, settings).never_says("`exactly").stdout;
    assert!(config.contains("delivery = \"exactly-once\""), "{config}");
    lab.catch_up();

    let sent: Value =
        broker.messages().iter().map(|it| (it.topic.clone(), it.json()["after"].take())).collect();
    assert_eq!(sent, json!({"inventory.public.users": {"id": 1}, "inventory.sales": {"id": 2}}));
}

#[test]
fn routers_become_a_template_and_topics_for_the_tables_that_it_does_not_fit() {
    let lab = Lab::start("");
    let three = r"([^.]+)\.([^.]+)\.([^.]+)";
    let cases: [(&str, &[[&str; 2]], Value); 11] = [
        ("", &[[three, "$3"]], json!(["{table}", null])),
        ("", &[[r"(.*)\.(.*)\.(?<name>\w+)", r"$2_v2\.${name}"]], json!(["{schema}_v2.{table}", null])),
        ("", &[["(.*)", "cdc.$10"]], json!(["cdc.inventory.{schema}.{table}0", null])),
        ("", &[[".*", "all"]], json!(["all", null])),
        // Java replaces the first match, which here is the empty one at the start.
        ("", &[["(.*?)", "a.$1"]], json!(["a.inventory.{schema}.{table}", null])),
        ("public.*", &[["inventory.public.(.*)", "app.$1"]], json!(["app.{table}", null])),
        (r"public\.log_\d+", &[[r"(.*)_\d+", "$1"]], json!(["inventory.public.log", null])),
        (
            "public.users,crm.leads",
            &[[r".*\.public\.(.*)", "$1"]],
            json!(["inventory.{schema}.{table}", {"public.users": "users"}]),
        ),
        (
            "public.(a|b|c_2)",
            &[[r".*\.(a|b|c_2)", "$1"], ["(.*)_2", "$1"]],
            json!(["inventory.{schema}.{table}", {"public.a": "a", "public.b": "b", "public.c_2": "c"}]),
        ),
        (
            r"public\..*",
            &[[three, "$2_$3"], ["public_users", "people"]],
            json!(["{schema}_{table}", {"public.users": "people"}]),
        ),
        (r".*\.users", &[[three, "$2-$3"]], json!(["{schema}-{table}", null])),
    ];
    for (tables, routers, expected) in cases {
        let config =
            config_of(&lab, with(routing(routers), json!({"table.include.list": tables})), "`transforms");
        let sink = &config["sinks"][0];
        assert_eq!(json!([sink["topic"], sink["topics"]]), expected, "{routers:?}");
    }

    let only_users = json!({
        "table.include.list": "public.users,public.orders", "topic.delimiter": "-", "transforms.r0.predicate": "p",
        "predicates.p.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
        "predicates.p.pattern": ".*-orders", "transforms.r0.negate": true,
    });
    let config = config_of(&lab, with(routing(&[["inventory-(.*)", "$1"]]), only_users), "`t");
    assert_eq!(config["sinks"][0]["topic"], "{schema}-{table}");
    assert_eq!(config["sinks"][0]["topics"], json!({"public.orders": "inventory-public-orders"}));
}

#[test]
fn a_router_that_no_template_fits_is_listed_and_fits_once_the_tables_are_named() {
    let lab = Lab::start("");
    let shards = routing(&[[r"(.*)_shard\d+", "$1"]]);
    import(&lab, shards.clone())
        .succeeded()
        .says("`transforms.r0` is carried over only in part")
        .says("_shard");
    let named = json!({"table.include.list": "public.users,public.log_shard(1|2)"});
    let config = config_of(&lab, with(shards, named), "`transforms");
    let log = "inventory.public.log";
    assert_eq!(config["sinks"][0]["topics"], json!({"public.log_shard1": log, "public.log_shard2": log}));

    for router in
        [["(?!a)(.*)", "$1"], ["(.*)", "$2"], ["(.*)", "${env:TOPIC}"], ["(.*)", "a b"], ["(.*)", "\\"]]
    {
        import(&lab, routing(&[router])).succeeded().says("`transforms.r0` is not carried over");
    }
}

#[test]
fn a_table_must_be_in_both_lists_and_a_new_name_overrides_an_old_one() {
    let lab = Lab::start("");
    for (schemas, tables, expected) in [
        ("public", "public.(users|orders)", json!([r"/^public\.(users|orders)$/"])),
        ("public,crm", "(crm|hr).users,public.*,hr.pay", json!(["crm.users", "public.*"])),
        (
            "(crm|hr)",
            r".*\.users",
            json!([r"/^crm\..*\.users$/", "crm.users", r"/^hr\..*\.users$/", "hr.users"]),
        ),
        ("tenant_.*", r".*\.users,(tenant_1|hr).pay", json!(["tenant_*.users", "tenant_1.pay"])),
    ] {
        let settings = json!({"schema.include.list": schemas, "table.include.list": tables});
        assert_eq!(config_of(&lab, settings, "include.list")["source"]["tables"], expected, "{tables}");
    }

    let new = json!({
        "schema.include.list": "public", "schema.exclude.list": "hr", "table.include.list": "public.a",
        "table.exclude.list": "public.b", "column.include.list": "public.a.x", "column.exclude.list": "public.a.y",
    });
    let old = json!({
        "schema.whitelist": "old", "schema.blacklist": "old", "table.whitelist": "old.a", "table.blacklist": "old.b",
        "column.whitelist": "old.a.x", "column.blacklist": "old.a.y", "database.server.name": "old",
    });
    assert_eq!(
        config_of(&lab, with(new.clone(), old), "is not carried"),
        config_of(&lab, new, "is not carried")
    );
    import(&lab, json!({"table.whitelist": "public.a"})).succeeded().says("ignored it since 2.0");
}

#[test]
fn a_key_converter_that_differs_from_the_values_becomes_key_format() {
    let lab = Lab::start("");
    let json = "org.apache.kafka.connect.json.JsonConverter";
    let avro = "io.confluent.connect.avro.AvroConverter";
    for (settings, expected) in [
        (json!({"key.converter": json}), json!("json-with-schema")),
        (json!({"key.converter": json, "key.converter.schemas.enable": false}), Value::Null),
        (
            json!({"key.converter": json, "key.converter.schemas.enable": false, "value.converter": avro}),
            json!("json"),
        ),
        (json!({"key.converter": avro, "value.converter": avro}), Value::Null),
        (json!({"key.converter": "org.apache.kafka.connect.converters.LongConverter"}), json!("int64")),
    ] {
        let config = config_of(&lab, with(extracting("Key", "id"), settings.clone()), "`key.converter");
        let sink = &config["sinks"][0];
        assert_eq!((&sink["key_column"], &sink["key_format"]), (&json!("id"), &expected), "{settings}");
    }
}

#[test]
fn a_bare_key_under_a_predicate_carries_over_if_all_tables_or_none_get_it() {
    let lab = Lab::start("");
    let bare_where = |pattern: &str, tables: &str| {
        let predicate = json!({
            "transforms.extract.predicate": "p", "predicates.p.pattern": pattern, "table.include.list": tables,
            "predicates.p.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
        });
        with(extracting("Key", "id"), predicate)
    };
    let column = |settings| config_of(&lab, settings, "`transforms")["sinks"][0]["key_column"].take();
    assert_eq!(column(bare_where(r"inventory\..*", "")), "id");
    import(&lab, bare_where(".*users", "public.(users|orders)"))
        .refused("not-imported")
        .says("only some tables");
    assert_eq!(column(bare_where(".*users", "public.users")), "id");
    assert_eq!(column(bare_where(".*users", "public.orders")), Value::Null);
}

#[test]
fn the_outbox_router_is_refused_and_the_manuals_sink_sends_the_outbox() {
    let lab = Lab::start(
        "create table outbox (id int primary key, aggregatetype text, aggregateid text, payload jsonb);
         alter table outbox replica identity full",
    );
    let outbox = json!({
        "transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.route.by.field": "aggregatetype",
    });
    let outcome = import(&lab, outbox).refused("not-imported").says("keep this connector").says("An outbox");
    assert_eq!(outcome.stdout, "");

    let page = manual::read("docs/from-debezium.md");
    let block = page.split_once("## An outbox").unwrap().1.split("```").nth(1).unwrap();
    let broker = Broker::shared();
    lab.send_to(&broker, &block[block.find("topic =").unwrap()..]);
    lab.catch_up();
    lab.sql("insert into outbox values (1, 'order', '7', '{}'); delete from outbox");
    lab.catch_up();
    let sent: Value = broker.messages().iter().map(|it| json!([it.topic, it.json()["payload"]])).collect();
    assert_eq!(sent, json!([["outbox.rows.order", "{}"]]));
}
