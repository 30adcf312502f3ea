-- psql -v rows=1000000 -v per_transaction=100 -f mix.sql: updates or deletes each customer of customers.sql once.
set synchronous_commit = off;
create procedure pg_temp.mix(total bigint, per_transaction bigint) language plpgsql as $$
declare
  chosen bigint;
begin
  for n in 1 .. total loop
    -- A prime above any total, so this visits every row, far from the one before.
    chosen := n * 2654435761 % total + 1;
    if n % 5 = 0 then
      delete from customers where id = chosen;
    else
      update customers set address = n || ' Short Lane, Shelbyville', phone = '+1-555-' || n where id = chosen;
    end if;
    if n % per_transaction = 0 then
      commit;
    end if;
  end loop;
end $$;
call pg_temp.mix(:rows, :per_transaction);
