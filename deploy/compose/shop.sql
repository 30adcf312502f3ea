create table customers (
  id integer generated always as identity primary key,
  name text not null,
  email text not null unique,
  password_hash text
);
insert into customers (name, email) values ('Ada Lovelace', 'ada@analytical.test');
