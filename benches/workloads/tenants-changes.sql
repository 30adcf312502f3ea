-- psql -v rows=1000000 -v per_transaction=100 -f tenants-changes.sql: that many changes to the rows of tenants.sql.
-- A fifth insert orders, three fifths insert their items, and a fifth update older items.
set synchronous_commit = off;
create procedure pg_temp.change(total bigint, per_transaction bigint) language plpgsql as $$
declare
  tenants bigint := (select max(id) from tenants);
  orders bigint := (select max(id) from orders);
  items bigint := (select max(id) from items);
  step bigint := per_transaction / 5;
begin
  for lowest in 1 .. total / 5 by step loop
    insert into orders select orders + n, 1 + n * 7919 % tenants, 'order' || n || '@example.test', now()
    from generate_series(lowest, lowest + step - 1) n;
    insert into items select items + 3 * n + part, orders + n, 'item' || n || '@example.test', part
    from generate_series(lowest, lowest + step - 1) n, generate_series(0, 2) part;
    update items set quantity = quantity + 1 where id between lowest and lowest + step - 1;
    commit;
  end loop;
end $$;
call pg_temp.change(:rows, :per_transaction);
