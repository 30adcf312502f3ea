-- A shop with awkward corners. Every personal value is made up, and has a canary that mod.rs looks for.
create type mood as enum ('calm', 'anxious');
create type postal as (line text, town text);
create domain mailbox as varchar(120);

create function ordinal(n int) returns text language sql immutable return translate(n::text, '0123456789', 'abcdefghij');

create table customers (
    id bigint primary key,
    name text not null,
    email mailbox not null unique,
    "backupEmail" varchar(24) unique,
    phone varchar(20),
    born date,
    ssn char(11),
    password_hash text not null,
    last_ip inet,
    email_verified boolean,
    tier text,
    tokens int,
    notes text,
    aliases text[],
    profile jsonb,
    home postal,
    scan bytea,
    search text generated always as (lower(email)) stored,
    created_at timestamptz default '2024-03-01 12:00:00+00'
);
insert into customers
select n, 'Zelda Canary' || ordinal(n), 'canary' || n || '@mail.test', 'canary' || n || '@b.test', '+1 415 867 ' || 5300 + n,
    date '1961-07-23', '078-05-' || 1100 + n, 'canary-digest-' || n, '198.51.100.77', true, 'gold', 7,
    'Wants the oak finish, reach at canary' || n || '@notes.test', array['canary' || n || '@alias.test'],
    jsonb_build_object('theme', 'dark', 'apiToken', 'canary' || n, 'employer', jsonb_build_object('companyName', 'Initech'),
        'address', jsonb_build_object('line1', 'Canary Wharf ' || n, 'country', 'GB'),
        'reach', jsonb_build_array(jsonb_build_object('via', 'canary' || n || '@json.test', 'rank', 1))),
    row('Canary Row', 'Leeds')::postal, 'canary'
from generate_series(1, 40) n;

create table products (sku text primary key, name text, description text, price numeric(8, 2), ean text, firmware_version text, specs jsonb);
insert into products values
    ('CH-1', 'Charlotte Chair', 'A chair that Oliver Twist would have asked for more of', 129.5, '4006381333931', '1.2.3.4', '{"name": "Oak", "legs": 4}'),
    ('DK-2', 'Walnut Desk', 'A desk with three drawers and a cable tray', 420, '4006381333948', '2.0.0.1', '{"name": "Walnut", "legs": 4}');

create table warehouses (id int primary key, name text, city text);
insert into warehouses values (1, 'North Hub', 'Leeds');

create table orders (id int, placed date, customer_id bigint references customers, total numeric, ship_to text, primary key (id, placed))
    partition by range (placed);
create table orders_2024 partition of orders for values from ('2024-01-01') to ('2025-01-01');
insert into orders select n, '2024-05-01', n, 19.99, n || ' Canary Street, Leeds' from generate_series(1, 20) n;

-- Only the values say what these columns hold.
create table imports (id int primary key, c1 text, c2 text, c3 bigint, c4 text, c5 text, c6 text, c7 text, c8 text, c9 text, c10 json);
insert into imports
select n, 'canary' || n || '@import.test', '(415) 867-5309', 4539148803436467, 'DE89370400440532013000', 'Maria Canary' || ordinal(n),
    'Left with the neighbour, Grace Canary, at noon', '$2b$12$canarycanarycanarycanary', '{"surname": "Canary"}', 'blue',
    json_build_object('canary' || n || '@key.test', 1)
from generate_series(1, 20) n;

create schema crm;
create table crm."Kunden" ("KundenNr" int primary key, "Nachname" varchar(30), "Straße" text, "手机号" text, "Фамилия" text, diagnose mood, gehalt int, umsatz int);
insert into crm."Kunden" values (1, 'Canary', 'Canaryhof', '13800138000', 'Canaryова', 'anxious', 8675309, 1200);

create table sessions (token text primary key, customer_id bigint references customers, "user agent" text);
insert into sessions values ('canary-session', 1, 'Canary/1.0');
alter table sessions replica identity full;

create table vault (label text, password text);
insert into vault values ('door', 'canary-password');
alter table vault replica identity full;

create table people (id int primary key, contact text);
create table staff (desk int, primary key (id)) inherits (people);
insert into staff values (1, 'canary@staff.test', 12);

create table feedback (id int primary key, body text, author text, extra jsonb);

create table audit_log (at timestamptz, who text);
insert into audit_log values (now(), 'canary@audit.test');
create unlogged table cache (key text primary key, value text);
