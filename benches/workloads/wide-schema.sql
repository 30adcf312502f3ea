-- A key, 10 addresses, 44 numbers and 45 texts.
select format('create table wide (id bigint primary key, %s)',
              string_agg(case when n <= 10 then format('email%s text', n)
                              when n <= 54 then format('number%s int', n)
                              else format('text%s text', n) end, ', '))
from generate_series(1, 99) n \gexec
