-- psql -v rows=1000000 -v per_transaction=100 -f customers.sql: inserts that many customers.
set synchronous_commit = off;
create procedure pg_temp.load(total bigint, per_transaction bigint) language plpgsql as $$
begin
  for lowest in 1 .. total by per_transaction loop
    insert into customers
    select n, 'Customer ' || n, 'customer' || n || '@example.test',
           to_char(n * 7919 % 1000000000, 'FM000"-"00"-"0000'),
           '+1-555-' || to_char(n % 10000000, 'FM000"-"0000'),
           n % 9000 + 1 || ' Long Meadow Road, Springfield',
           timestamptz '2026-01-01 00:00Z' + n * interval '1.001 second'
    from generate_series(lowest, least(lowest + per_transaction - 1, total)) n;
    commit;
  end loop;
end $$;
call pg_temp.load(:rows, :per_transaction);
