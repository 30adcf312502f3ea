-- Ten rows to each table in turn.
set synchronous_commit = off;
create procedure pg_temp.load(total bigint, per_transaction bigint) language plpgsql as $$
begin
  for lowest in 1 .. total by 10 loop
    execute format('insert into customers%s select n, ''Customer '' || n, ''customer'' || n || ''@example.test'', now()
                    from generate_series($1, $2) n', lowest / 10 % 1000)
    using lowest, least(lowest + 9, total);
    if (lowest + 9) % per_transaction = 0 then
      commit;
    end if;
  end loop;
end $$;
call pg_temp.load(:rows, :per_transaction);
