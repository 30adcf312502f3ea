-- pgbench's three updates a transaction, until there have been :rows.
set synchronous_commit = off;
create procedure pg_temp.load(transactions bigint) language plpgsql as $$
begin
  for n in 1 .. transactions loop
    update accounts set balance = balance + 1 where id = n * 2654435761 % 100000 + 1;
    update tellers set balance = balance + 1 where id = n % 10 + 1;
    update branches set balance = balance + 1 where id = 1;
    commit;
  end loop;
end $$;
call pg_temp.load(:rows / 3);
