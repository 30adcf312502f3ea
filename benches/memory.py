"""Measures walmask's peak memory through one huge transaction, and behind a sink that is stalled."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from common import MARKER, Measurement, Options, run_benchmark
from outputs import files, pieces
from product import FILES, Walmask, scratch, to_postgres
from server import DATABASE, READER, BenchError, Server, throwaway_server

LIMIT_MB = 128
STALL_SECONDS = 300
SCHEMA = f"""create table visits (id bigint primary key, email text);
grant select on visits to {READER};
create publication bench for table visits with (publish_via_partition_root)"""
INSERT = "insert into visits select n, 'user' || n || '@example.test' from generate_series(:first, :last) n"
IS_LOCKED = "select count(*) from pg_locks where relation = 'visits'::regclass and mode = 'ShareLock'"


@contextmanager
def stalled(target: Server) -> Iterator[None]:
    """Keeps every write to the target's table waiting, as building an index would."""
    hold = f"begin; lock table visits in share mode; select pg_sleep({STALL_SECONDS}); commit"
    with ThreadPoolExecutor() as pool:
        holder = pool.submit(target.sql, hold)
        try:
            while not holder.done() and target.sql(IS_LOCKED) == "0":
                time.sleep(0.1)
            yield
        except BaseException:
            target.sql("select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'PgSleep'")
            raise
        holder.result()


def check_sinks(target: Server, folder: Path, rows: int) -> None:
    masked = f'"email":"{MARKER}"'.encode()
    events = sum(piece.count(masked) for piece in pieces(files(folder, "public.visits")))
    stored = int(target.sql(f"select count(*) from visits where email = '{MARKER}'"))
    if events != rows or stored != rows:
        raise BenchError(f"of {rows} masked rows, the files have {events} and the target has {stored}")


def report(work: str, cost: Measurement) -> None:
    print(f"| {work} | {cost.seconds:.0f} | {cost.cpu_seconds:.1f} | {cost.peak_mb:.0f} |", flush=True)
    if cost.peak_mb is None or cost.peak_mb > LIMIT_MB:
        raise BenchError(f"that is more than {LIMIT_MB} MB")


def main(options: Options) -> None:
    backlog, transaction = options.rows, 10 * options.rows
    with throwaway_server() as source, throwaway_server() as target, scratch() as folder:
        sinks = FILES + to_postgres(target.superuser_url(DATABASE))
        walmask = Walmask(options.binary, folder, source.url, sinks, "emails")
        source.sql(SCHEMA)
        walmask.catch_up()
        print("| Work | Seconds | CPU s | Peak MB |\n|---|---|---|---|")

        source.sql(INSERT, first=1, last=backlog)
        with stalled(target):
            cost = walmask.catch_up()
        check_sinks(target, folder, backlog)
        report(f"{backlog:,} inserts behind a target that is locked for {STALL_SECONDS} s", cost)

        source.sql(INSERT, first=backlog + 1, last=backlog + transaction)
        cost = walmask.catch_up()
        check_sinks(target, folder, backlog + transaction)
        report(f"{transaction:,} inserts in one transaction", cost)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
