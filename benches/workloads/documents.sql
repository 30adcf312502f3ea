-- Each document has 10 kB: 10 contacts and 70 orders.
set synchronous_commit = off;
select jsonb_build_object(
  'contacts', (select jsonb_agg(jsonb_build_object('kind', 'work', 'email', 'contact' || n || '@example.test'))
               from generate_series(1, 10) n),
  'orders', (select jsonb_agg(jsonb_build_object('number', n, 'paid', true, 'total', n * 1.25, 'reference', md5(n::text),
                                                 'note', 'leave it by the "green" door'))
             from generate_series(1, 70) n)) as profile \gset
select format('insert into documents select id, %L::jsonb || jsonb_build_object(''id'', id) from generate_series(%s, %s) id',
              :'profile', lowest, least(lowest + :per_transaction - 1, :rows))
from generate_series(1, :rows, :per_transaction) lowest \gexec
