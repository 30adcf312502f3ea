create table tenants (id bigint not null, bucket int not null, email text not null);
create table orders (id bigint not null, tenant_id bigint not null, email text not null, placed_at timestamptz not null);
create table items (id bigint not null, order_id bigint not null, email text not null, quantity int not null);
