"""Measures what walmask writes and holds in memory while a few of 5,000 tables change, to files."""

import time

import targets
from backlog import DROP_SLOTS
from common import Options, measure, run_benchmark
from outputs import check_events
from product import VARIABLES, Walmask, scratch
from server import READER, throwaway_server

TABLES, ROWS_PER_SECOND, SECONDS = 5000, 5, 30
SETTLING_S = 3
SCHEMA = f"""
create publication bench with (publish_via_partition_root);
alter default privileges grant select on tables to {READER};
select format('create table customers%1$s (id bigint primary key, name text, email text, at timestamptz);
               alter publication bench add table customers%1$s', n)
from generate_series(1, {TABLES}) n \\gexec
vacuum analyze"""
INSERT = """insert into customers{table} values ({row}, 'Customer {row}', 'customer{row}@example.test', now())
returning id"""


def main(options: Options) -> None:
    rows = ROWS_PER_SECOND * SECONDS
    with throwaway_server() as server, scratch() as folder:
        print(options.heading(server), flush=True)
        server.sql(SCHEMA)
        walmask = Walmask(options.binary, folder, server.url, rules="emails")
        # Compiles the plugin.
        measure(walmask.command(verb="check"), VARIABLES)
        with walmask.live() as live, server.session() as query:
            # The last commit of the first copies follows the log's word by up to a second.
            time.sleep(SETTLING_S)
            before, started = live.written_bytes(), time.monotonic()
            for row in range(rows):
                time.sleep(max(started + row / ROWS_PER_SECOND - time.monotonic(), 0))
                query(INSERT.format(table=row * 7919 % TABLES + 1, row=row))
            # Not by the metrics, whose text would count as written.
            live.wait_until(lambda: len(list(folder.glob("out/public.*/*.jsonl"))) == rows)
            written, peak = live.written_bytes() - before, live.peak_mb()
        check_events(folder, rows, masks=1)
        events = sum(file.stat().st_size for file in folder.glob("out/public.*/*.jsonl"))
        server.sql(DROP_SLOTS)
    print(f"\n{rows} events of {events:,} bytes took writes of {written:,} bytes.")
    targets.MANY_TABLES_WRITES.record(written / events)
    targets.MANY_TABLES_MEMORY.record(peak)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
