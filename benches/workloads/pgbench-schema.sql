-- pgbench's three updated tables at scale 1, each with an address to mask.
create table branches (id int primary key, balance int, email text, filler char(88));
create table tellers (id int primary key, branch int, balance int, email text, filler char(84));
create table accounts (id int primary key, branch int, balance int, email text, filler char(84));
insert into branches values (1, 0, 'branch@example.test', '');
insert into tellers select n, 1, 0, 'teller' || n || '@example.test', '' from generate_series(1, 10) n;
insert into accounts select n, 1, 0, 'customer' || n || '@example.test', '' from generate_series(1, 100000) n;
