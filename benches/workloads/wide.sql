select string_agg(case when n <= 10 then '''customer'' || id || ''@example.test'''
                       when n <= 54 then format('id %% 1000 * %s', n)
                       else format('''value %s''', n) end, ', ') as columns
from generate_series(1, 99) n \gset
set synchronous_commit = off;
select format('insert into wide select id, %s from generate_series(%s, %s) id',
              :'columns', lowest, least(lowest + :per_transaction - 1, :rows))
from generate_series(1, :rows, :per_transaction) lowest \gexec
