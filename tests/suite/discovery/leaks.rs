//! What has no evidence for it stays in, and so do secrets, files, places and names in ids.

use super::{assert_kept, init};
use crate::harness::Lab;

#[test]
fn text_that_was_innocent_or_missing_in_the_sample_stays_in() {
    let lab = Lab::start(
        "create table orders (id int primary key, notes text, zork text, status text);
         create table products (id int primary key, remarks text);
         create table users (id int primary key, external_id text, badge_colour_pick text, member_no text);
         create table projects (id int primary key, user_id int references users, title text, description text);
         create table knobs (k text primary key, tuned text);
         insert into knobs select 'knob' || n, 'on' from generate_series(1, 9) n union select 'smtp_password', 'canary';
         create table modules (id int primary key, name text, content text);
         insert into modules values (1, 'theme', 'dark'), (2, 'smtp_password', 'canary');
         create table servers (id int primary key, ha1 text);
         create table uploads (id int primary key, filename text); insert into uploads values (1, 'image/cv.png');
         create table lookups (request text primary key, response text);
         create table choices (user_id int, preference text, primary key (user_id, preference));
         create table inspectors (id int primary key, name text);
         create table bookings (id int primary key, name text, resolution text);
         insert into orders select n, 'none', 'lot ' || n, 'open' from generate_series(1, 20) n;
         insert into products values (1, 'ok')",
    );
    let proposal = init(&lab).0;
    assert!(!proposal.contains("scrub") && !proposal.contains("regex"), "{proposal}");
    lab.sql(
        "update orders set notes = 'Call Zed Canary at Canary Row', zork = 'Zed Canary';
         update products set remarks = 'Returned by Zed Canary';
         insert into users values (1, 'Canary', 'Canary', 'Canary');
         insert into projects values (1, 1, 'Zed Canary''s divorce', 'For Zed Canary');
         insert into servers values (1, 'canary');
         insert into uploads values (2, 'image/canary.png');
         insert into lookups values ('Zed Canary', 'none');
         insert into choices values (1, 'Not with Zed Canary');
         insert into inspectors values (1, 'Zed Canary');
         insert into bookings values (1, 'Zed Canary', 'Rang Zed Canary')",
    );
    lab.catch_up();
    assert_kept(&lab, "orders.status projects.user_id");
    ["Canary", "canary"].iter().for_each(|raw| lab.assert_nowhere(raw));
}

#[test]
fn secrets_files_places_pay_and_ids_made_of_names_are_hidden() {
    // Each is a table of its own: its name, a column, the column's type, and the value of row n.
    let cases = [
        ("api_keys", "value", "uuid", "md5('a' || n)::uuid"),
        ("access_tokens", "code", "text", "'open-sesame'"),
        ("services", "hmac_key", "uuid", "md5('b' || n)::uuid"),
        ("servers", "signing", "text", "md5('c' || n)::uuid"),
        ("hosts", "ha1", "varchar(32)", "md5('d' || n)"),
        ("vouchers", "code", "text", "md5('e' || n)"),
        ("config", "value", "text", "'swordfish'"),
        ("plugins", "option_value", "text", "'correcthorse'"),
        ("templates", "content", "text", "encode(convert_to('%PDF-1.7 Zed Canary ' || n, 'utf8'), 'base64')"),
        ("manuals", "format", "text", "encode(convert_to(repeat('Zed Canary ' || n, 30), 'utf8'), 'base64')"),
        ("brands", "icon", "text", "'data:image/png;base64,iVBORw0KGgo' || n"),
        ("receipts", "user_id", "text", "'@zed.canary' || n || ':chat.test'"),
        ("grants", "resource_id", "text", "'people/zed.canary' || n"),
        ("pages", "code", "text", "'maria-okonkwo-' || n"),
        ("trips", "state", "text", "'0101000020E6100000AE8BFC28BCE4474067A89189898A5E' || 10 + n"),
        ("machines", "spot", "varchar(44)", "'E6100000010CAE8BFC28BCE4474067A89189898A5E' || 10 + n"),
        ("sensors", "position", "text", "'47.78699' || n || ', -122.16464'"),
        ("equipment", "seen", "point", "point(47.78123, n)"),
        ("payhistory", "rate", "numeric(12, 4)", "6312.5791"),
        ("salaries", "amount", "int", "86753091"),
        ("uploads", "filename", "text", "'tax return ' || n || '.pdf'"),
        ("attachments", "name", "text", "'biopsy' || n || '.pdf'"),
        ("documents", "storage_path", "text", "'cv/zcanary' || n"),
        ("employees", "ctc", "numeric", "6312.57"),
        ("staff_rates", "amount", "int", "86753092"),
        ("lohnabrechnung", "brutto", "numeric", "6312.58"),
        ("patient_visits", "systolic", "int", "1357911"),
        ("members", "fodselsdato", "date", "'1961-07-23'"),
        ("users", "telegram_id", "bigint", "86753093"),
        ("customers", "magic_uuid", "uuid", "md5('f' || n)::uuid"),
        ("newsletters", "unsubscribe_uuid", "uuid", "md5('g' || n)::uuid"),
        ("password_resets", "code", "int", "86753094"),
        ("transfers", "reference", "text", "'alimony'"),
        ("channels", "url", "text", "'https://hooks.chat.test/services/T0/' || md5('h' || n)"),
        ("events", "object_id", "text", "'acct:zcanary' || n"),
        ("screenings", "hiv_status", "text", "'seropositive'"),
    ];
    let tables = cases.map(|(table, column, data_type, value)| {
        format!(
            "create table {table} (id int primary key, {column} {data_type});
             insert into {table} select n, {value} from generate_series(1, 12) n;"
        )
    });
    let lab = Lab::start(&tables.concat());
    init(&lab);
    lab.catch_up();
    let leaves_raw = |&&(table, column, ..): &&(&str, &str, &str, &str)| {
        let raw = lab.value(&format!("select to_json({column}::text) from {table} where id = 1"));
        let files = lab.all_files(&format!("out/public.{table}"));
        assert!(!files.is_empty(), "{table}");
        files.iter().any(|file| std::fs::read_to_string(file).unwrap().contains(raw.trim_matches('"')))
    };
    assert_eq!(Vec::from_iter(cases.iter().filter(leaves_raw).map(|case| case.0)), [""; 0]);
}

#[test]
fn places_are_hidden_under_any_name_unless_they_are_nobodys_home() {
    let lab = Lab::start(
        r#"create table users (id int primary key);
           create table areas (id int primary key, user_id int references users, street text, centre point);
           create table stores (id int primary key, manager_id int references users, street text, number_of_customers int);
           create table pings (id int primary key, x float8, y float8);
           create table rides (id int primary key, user_id int references users, fix float8[], extra jsonb, fx_rate numeric);
           create table orders (id int primary key, user_id int references users, subtotal float8, margin float8);
           insert into users values (1); insert into orders values (1, 1, 91.66667, 12.34567);
           insert into areas values (1, 1, 'Canary Row', '(47.78123, 8.54321)');
           insert into stores values (1, 1, 'Market Row'); insert into pings values (1, 47.78123, 8.54321);
           insert into rides select n, 1, '{47.78123, 8.54321}', '{"position": [47.78123, 8.54321]}', 1.08765
           from generate_series(1, 12) n"#,
    );
    init(&lab);
    lab.catch_up();
    assert_kept(&lab, "stores.street rides.fx_rate orders.margin");
    ["Canary", "47.78123", "8.54321"].iter().for_each(|raw| lab.assert_nowhere(raw));
}

#[test]
fn a_search_index_of_other_tables_is_not_kept() {
    let lab = Lab::start(
        "create table search_index (id int primary key, object_id text, body tsvector not null);
         insert into search_index values (1, '1', 'zed canary')",
    );
    init(&lab);
    lab.catch_up();
    assert_kept(&lab, "search_index.id");
    lab.assert_nowhere("canary");
}
