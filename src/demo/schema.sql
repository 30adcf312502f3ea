create table customers (
  id integer primary key,
  name text not null,
  email text not null,
  ssn text,
  password text,
  plan text not null
);
insert into customers values
  (1, 'Ada Lovelace', 'ada@analytical.test', '987-65-4320', 'bernoulli', 'pro'),
  (2, 'Alan Turing', 'alan@bletchley.test', '987-65-4321', 'enigma', 'free');
