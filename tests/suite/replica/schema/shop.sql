-- One of each kind of object that a replica gets.
create extension citext;
create extension unaccent;
create schema util;
comment on schema util is 'Helpers';
create collation plain (provider = libc, locale = 'C');
create type mood as enum ('calm', 'busy');
create type pair as (low int, note text collate plain);
create type span as range (subtype = float8, subtype_diff = float8mi);
create function util.is_even(n int) returns boolean language sql return n % 2 = 0;
create function tidy(t text) returns text immutable language plpgsql as $$ begin return lower(btrim(t)); end $$;
create domain even as int not null default 2 check (util.is_even(value));
create domain address as citext default 'nobody'::citext check (value ~ '@|^nobody$');
create function glue(a text, b text) returns text immutable language sql return concat_ws('+', a, b);
create aggregate glued(text) (sfunc = glue, stype = text);
create operator ## (function = glue, leftarg = text, rightarg = text);
create function pair_low(p pair) returns int immutable language sql return (p).low;
create cast (pair as int) with function pair_low(pair);
create text search dictionary bare (template = simple, stopwords = english);
create text search configuration shop (copy = simple);
alter text search configuration shop alter mapping for word with unaccent, bare;
create sequence invoice_numbers start 1000 cache 2;
create sequence tickets;

create table customers (
    id serial primary key, name text collate plain not null default '', contact address, mood mood, size even, stats pair,
    stay span, check (tidy(name) <> 'root'), key text generated always as (tidy(name)) stored) with (fillfactor = 80);
create unique index customers_by_name on customers (tidy(name));
create index customers_search on customers using gin (to_tsvector('shop', name));
create statistics customers_stats on name, mood from customers;
alter table customers cluster on customers_pkey, alter name set statistics 200, alter name set storage external,
    alter mood set (n_distinct = 2);
create table invoices (
    id bigint generated always as identity (sequence name invoice_ids) primary key,
    customer_id int not null references customers on delete cascade,
    number text not null default 'INV-' || nextval('invoice_numbers'), total numeric, touched int not null default 0);
alter table invoices replica identity full;

create table events (id int, day date, kind text check (kind <> ''), customer_id int references customers, primary key (id, day))
    partition by range (day);
create index events_by_kind on events (kind);
create table events_2024 partition of events for values from ('2024-01-01') to ('2025-01-01');
create table events_2025 partition of events for values from ('2025-01-01') to ('2026-01-01') partition by hash (id);
create table events_2025_a partition of events_2025 for values with (modulus 2, remainder 0);
create table events_2025_b partition of events_2025 for values with (modulus 2, remainder 1);
create table events_rest partition of events default;
alter index events_2024_kind_idx rename to old_kinds;
create index only_here on events_2024 (customer_id);
alter table events_2024 add check (id > 0), alter kind set default 'old', alter kind set not null;

create table actions (id serial primary key, name text not null check (name <> ''));
create table window_actions (width int, primary key (id)) inherits (actions);

create function touch() returns trigger language plpgsql as $$ begin new.touched := new.touched + 1; return new; end $$;
create trigger touch before insert or update on invoices for each row execute function touch();
create trigger idle before update on invoices for each row when (new.total < 0) execute function touch();
alter table invoices disable trigger idle;
create view totals with (security_barrier) as
    select c.id, c.name, sum(total) as total from customers c join invoices on customer_id = c.id group by c.id;
create view large_totals as select * from totals where total > 10;
create rule no_deletes as on delete to totals do instead nothing;
create materialized view names as select glued(name order by id) as all_names, count(*) from customers;
create unique index on names (count);
create materialized view unfilled as select id from invoices with no data;
create function invoices_of(c customers) returns setof invoices stable language sql
    begin atomic select * from invoices where customer_id = c.id; end;
create procedure forget(who int) language sql security definer set search_path = public as $$ delete from customers where id = who $$;
alter table invoices enable row level security;
create policy own on invoices as restrictive for update using (total > 0) with check (customer_id <> 0);
comment on table customers is 'Who buys';
comment on column customers.name is 'It''s a \ name';
comment on constraint customers_pkey on customers is 'The key';
comment on index customers_by_name is 'For a search';
comment on sequence customers_id_seq is 'Ids';
comment on view totals is 'Sums';
comment on function tidy is 'Folds';
comment on trigger touch on invoices is 'Counts';
comment on domain even is 'Even';
comment on constraint even_check on domain even is 'Twos';

insert into customers (name, contact, mood) values ('Ada', 'a@b', 'calm'), ('Bob', default, 'busy');
insert into invoices (customer_id, total) values (1, 30), (2, 5);
insert into events values (1, '2024-05-01', 'a', 1), (2, '2025-05-01', 'b', 2), (3, '2030-05-01', 'c', 2);
insert into actions (name) values ('plain');
insert into window_actions (name, width) values ('wide', 80);
select setval('tickets', 77);
refresh materialized view names;
