//! `init --for replica`: every column arrives with a value that an application can use, and nothing personal does.

use serde_json::{Value, json};

use super::{Proposal, SHOP, adopt, try_init};
use crate::harness::Lab;

const HASH: &str = "$2b$12$${1}KnownKnownKnownKnownKnownKnownKnownKnownKnow$HOME";

/// Makes the proposal the lab's config, with its variables set.
pub fn propose(lab: &Lab, target: &Lab, hash: &str) -> Proposal {
    lab.env("TARGET_URL", &target.url());
    lab.env("REPLICA_PASSWORD_HASH", hash);
    adopt(lab, try_init(lab, &["--for", "replica"]))
}

/// Asserts that no row has this text, in any letter case.
#[track_caller]
pub fn assert_not_in(target: &Lab, text: &str) {
    let tables =
        "select oid::regclass from pg_class where relkind = 'r' and relnamespace = 'public'::regnamespace";
    let search = |table: &String| {
        format!(
            "select '{table}: ' || t::text from {table} t where strpos(lower(t::text), lower('{text}')) > 0"
        )
    };
    let query = target.values(tables).iter().map(search).collect::<Vec<_>>().join(" union all ");
    assert_eq!(target.values(&query), [""; 0]);
}

/// The target has the source's own tables, so each of their constraints judges the masked rows.
fn replicate(schema: &str, rows: &str) -> (Lab, Lab) {
    let lab = Lab::start(&format!("{schema}; {rows}"));
    let target = lab.neighbour(schema);
    propose(&lab, &target, HASH);
    lab.catch_up();
    assert_not_in(&target, "canary");
    (lab, target)
}

#[track_caller]
fn assert_same(lab: &Lab, target: &Lab, query: &str) {
    assert_eq!(target.sql(query), lab.sql(query), "{query}");
}

#[test]
fn every_column_of_the_shop_is_there_and_nothing_personal_is() {
    let lab = Lab::start(SHOP);
    let target = lab.neighbour("select");
    let proposal = propose(&lab, &target, HASH).0;
    assert!(!proposal.contains("omit = "), "{proposal}");
    lab.catch_up();
    super::CANARIES.iter().for_each(|canary| assert_not_in(&target, canary));
}

#[test]
fn masked_values_meet_the_constraints_and_can_be_parsed() {
    let (_lab, target) = replicate(
        "create table users (
             id int primary key, username varchar(30) not null unique, email text not null check (email like '%@%'),
             api_token char(32) not null unique, reset_token text, pin int not null, avatar text not null,
             gender text not null check (gender in ('f', 'm', 'x')), age int not null check (age between 18 and 120),
             zip text not null check (zip ~ '^[0-9]{5}$'), bio varchar(60) not null, homepage text not null,
             scan bytea not null, words tsvector not null, cv xml not null, extra text not null, prefs text not null)",
        "insert into users values (1, 'zcanary', 'z@canary.test', md5('1'), 'canary', 1234, 'faces/zed canary.png', 'x', 44,
             '90210', '<p>I am <b>Zed Canary</b></p>', 'https://canary.test/zed', 'canary', 'canary',
             '<cv><name given=\"Canary\">Canary &amp; co</name></cv>', '{\"nick\": \"canary\", \"theme\": \"dark\"}',
             E'---\\nnick: canary\\n')",
    );
    for holds in [
        "reset_token is null and api_token <> md5('1') and pin <> 1234 and age <> 44 and gender <> 'x'",
        r"avatar ~ '^\w+/[\w ]+\.png$' and homepage ~ '^https://example.com/\w+$'",
        r"bio ~ '^<p>[\w ]+<b>[\w ]+</b></p>$' and xpath_exists('/cv/name/@given', cv)",
        r"extra::jsonb ->> 'theme' = 'dark' and extra::jsonb ? 'nick' and prefs = E'--- {}\n'",
    ] {
        assert_eq!(target.value(&format!("select {holds} from users")), "t", "{holds}");
    }
}

#[test]
fn a_known_hash_replaces_only_those_that_people_log_in_with() {
    let (lab, target) = replicate(
        "create table users (id int primary key, email text, encrypted_password varchar(60) not null, password_salt text,
                             reset_password_token text);
         create table mail_servers (id int primary key, smtp_password text not null, password text)",
        "insert into users values (1, 'z@canary.test', 'canary', 'canary', 'canary');
         insert into mail_servers values (1, 'canary', 'canary')",
    );
    assert_eq!(target.value("select encrypted_password from users"), HASH);
    assert_eq!(
        target.value("select count(*) from users where concat(password_salt, reset_password_token) = ''"),
        "1"
    );
    assert_eq!(target.value("select count(*) from mail_servers t where t::text ~ 'Known'"), "0");

    let mut check = lab.command(&["check"]);
    let outcome = lab.launch(check.env("REPLICA_PASSWORD_HASH", format!("{HASH}longer"))).wait();
    outcome.refused("mask-refused").says("encrypted_password").says("does not fit").never_says("Known");
}

#[test]
fn what_an_application_needs_to_start_is_kept() {
    let (lab, target) = replicate(
        "create table flyway_schema_history (installed_rank int primary key, description text, script text, installed_by text);
         create table databasechangelog (id text primary key, author text, filename text, md5sum text);
         create table _prisma_migrations (id text primary key, checksum text, migration_name text, logs text);
         create table _sqlx_migrations (version bigint primary key, description text, checksum bytea);
         create table \"SequelizeMeta\" (name text primary key);
         create table ar_internal_metadata (key text primary key, value text);
         create table alembic_version (version_num varchar(32) primary key);
         create table users (id int primary key, email text, slug text);
         create table account_migrations (id int primary key, user_id int references users, acct text);
         create table pages (id int primary key, owner_id int references users, path text unique, slug text, url_path text,
                             title text);
         create table posts (id int primary key, user_id int references users, slug text, url_path text);
         create table products (id int primary key, slug text, author_slug text);
         create table documents (id int primary key, file text)",
        "insert into flyway_schema_history values (1, 'add email to users', 'V1__add_email.sql', 'zcanary');
         insert into databasechangelog values ('1', 'deploy', 'db/changelog.xml', '9:' || md5('1'));
         insert into _prisma_migrations values (md5('2'), md5('3'), '20240101_init', 'Key (email)=(z@canary.test)');
         insert into _sqlx_migrations values (20240101120000, 'add users', 'abc');
         insert into \"SequelizeMeta\" values ('20240101-create-user.js');
         insert into ar_internal_metadata values ('environment', 'production');
         insert into alembic_version values ('ae1027a6acf');
         insert into users values (1, 'z@canary.test', 'zcanary'); insert into account_migrations values (1, 1, 'z@canary.test');
         insert into pages values (1, 1, '00010001', 'news', '/home/news/', 'On Zed Canary'),
                                  (2, 1, '00010001000A', 'spring', '/home/news/spring/', 'Canary');
         insert into posts values (1, 1, 'maria-canary', '/by/maria-canary/');
         insert into products values (1, 'z@canary.test', 'maria@canary.test');
         insert into documents values (1, 'documents/maria-canary.pdf')",
    );
    for query in [
        "select description, script from flyway_schema_history",
        "select id, checksum, migration_name from _prisma_migrations",
        "table databasechangelog; table _sqlx_migrations; table \"SequelizeMeta\"",
        "table ar_internal_metadata; table alembic_version",
        "select path, slug, url_path from pages order by id",
    ] {
        assert_same(&lab, &target, query);
    }
    assert_eq!(target.value("select url_path like '/%/' || slug || '/' from posts"), "t");
    assert_eq!(target.value("select file like '%/%.pdf' from documents"), "t");
}

#[test]
fn settings_are_kept_but_for_their_secrets() {
    let (lab, target) = replicate(
        "create table settings (name text primary key, value text);
         create table app_config (key text primary key, value jsonb)",
        "insert into settings values ('site_title', 'The Shop'), ('page_size', '2500'), ('password_min_length', '12'),
             ('base_url', 'https://shop.test/app'), ('smtp_password', 'canary'), ('support', 'z@canary.test'),
             ('upstream', 'https://zed:canary@db.test'), ('stripe', 'sk_1canary9'), ('boss', 'Zed Canary'),
             ('shipping_region', 'eu-west-1');
         insert into app_config values ('beta', 'true'), ('theme', '\"dark\"'), ('jwt_secret', '\"canary\"'),
             ('smtp', '{\"port\": 587, \"password\": \"canary\"}')",
    );
    lab.sql("insert into settings values ('maps_api_key', 'canary'), ('week_starts', 'monday')");
    lab.catch_up();
    assert_not_in(&target, "canary");
    assert_same(
        &lab,
        &target,
        "select * from settings where value !~ 'canary' and name ~ 'si|min|base|week|ship' order by 1",
    );
    assert_same(&lab, &target, "select * from app_config where key in ('beta', 'theme') order by 1");
    assert_eq!(target.value("select value -> 'port' from app_config where key = 'smtp'"), "587");
}

#[test]
fn sessions_and_tokens_stay_behind_unless_rows_refer_to_them() {
    let (lab, target) = replicate(
        "create table users (id int primary key, email text);
         create table sessions (id text primary key, user_id int references users, payload text);
         create table api_keys (key text primary key, user_id int references users);
         create table access_tokens (id int primary key, token text not null unique);
         create table calls (id int primary key, access_token_id int not null references access_tokens);
         create table training_sessions (id int primary key, room text)",
        "insert into users values (1, 'z@canary.test'); insert into sessions values ('canary', 1, 'canary');
         insert into api_keys values ('canary', 1); insert into access_tokens values (1, 'canary');
         insert into calls values (1, 1); insert into training_sessions values (1, 'A')",
    );
    target.sql("insert into sessions values ('of staging', 1, '')");
    lab.sql("insert into sessions values ('later', 1, ''); delete from sessions where id = 'canary'");
    lab.catch_up();
    assert_eq!(target.values("select id from sessions union all select key from api_keys"), ["of staging"]);
    assert_eq!(target.value("select count(*) from calls, access_tokens, training_sessions"), "1");
}

#[test]
fn documents_keep_their_shape_also_where_they_are_encoded_or_come_later() {
    let (lab, target) = replicate(
        "create table revisions (id int primary key, content jsonb not null);
         create table events (id int primary key, data jsonb not null)",
        "insert into revisions select n, jsonb_build_object('pk', n, 'live', true, 'salary', 52000, 'status', 'draft',
             'votes', '{\"maria.canary\": 1, \"maria_canary\": 2}'::jsonb,
             'body', json_build_array(json_build_object('type', 'text', 'id', 1, 'value', '<p>Zed Canary</p>'),
                                      json_build_object('type', 'picture', 'id', 2, 'value', 7))::text)
         from generate_series(1, 3) n",
    );
    lab.sql(
        r#"insert into events values (1, '{"type": "signup", "born": "1961-07-23", "pin": 1234, "who": ["Canary"]}')"#,
    );
    lab.catch_up();
    assert_not_in(&target, "canary");
    let document = |query| serde_json::from_str::<Value>(&target.value(query)).unwrap();
    let revision = document("select content from revisions where id = 2");
    assert_eq!(
        json!(["pk", "live", "status", "salary"].map(|key| &revision[key])),
        json!([2, true, "draft", 0])
    );
    let body = document("select content ->> 'body' from revisions where id = 2");
    assert_eq!(body[1], json!({"type": "picture", "id": 2, "value": 7}));
    assert!(body[0]["value"].as_str().unwrap().starts_with("<p>"), "{body}");
    let event = document("select data - 'who' from events");
    assert_eq!(event, json!({"type": "signup", "born": "1970-01-01", "pin": 0}));
}

#[test]
fn a_search_index_of_other_tables_is_emptied() {
    let (_lab, target) = replicate(
        "create table search_index (id int primary key, object_id text, body tsvector not null)",
        "insert into search_index values (1, '1', 'zed canary')",
    );
    assert_eq!(target.value("select length(body) from search_index"), "0");
}

#[test]
fn an_update_proposes_as_the_config_was_proposed() {
    let lab = Lab::start("create table users (id int primary key, email text)");
    let target = lab.neighbour("select");
    propose(&lab, &target, HASH);
    lab.sql(
        "alter table users add password_digest text;
         create table user_sessions (token text primary key, user_id int references users)",
    );
    let config = std::fs::read_to_string(lab.path("config.toml")).unwrap();
    let unmarked = config.split_once('\n').unwrap().1;
    for (config, options, is_for_replica) in
        [(&*config, &[][..], true), (unmarked, &["--for", "replica"], true), (unmarked, &[], false)]
    {
        lab.write("config.toml", config);
        let added = lab.walmask(&[&["init", "--update"], options].concat()).succeeded().stdout;
        for line in ["value = \"${REPLICA_PASSWORD_HASH}\"", "where = \"false\""] {
            assert_eq!(added.contains(line), is_for_replica, "{added}");
        }
        lab.walmask(&["check"]).succeeded();
    }
}
