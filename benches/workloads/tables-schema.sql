select format('create table customers%s (id bigint primary key, name text, email text, created_at timestamptz)', n)
from generate_series(0, 999) n \gexec
