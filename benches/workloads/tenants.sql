-- psql -v rows=10000000 -f tenants.sql: that many rows, of which 1% are tenants and 19% orders.
-- A tenant's rows lie all over each table. The keys come last, which is quicker.
set maintenance_work_mem = '256MB';
select :rows / 100 as tenants, :rows / 100 * 19 as orders, :rows / 100 * 80 as items \gset
insert into tenants select n, n % 100, 'tenant' || n || '@example.test' from generate_series(1::bigint, :tenants) n;
insert into orders
select n, 1 + n * 7919 % :tenants, 'order' || n || '@example.test', timestamptz '2026-01-01 00:00Z' + n * interval '1 second'
from generate_series(1::bigint, :orders) n;
insert into items
select n, 1 + n * 104729 % :orders, 'item' || n || '@example.test', n % 9 from generate_series(1::bigint, :items) n;
alter table tenants add primary key (id);
alter table orders add primary key (id), add foreign key (tenant_id) references tenants;
alter table items add primary key (id), add foreign key (order_id) references orders;
create index on orders (tenant_id);
create index on items (order_id);
