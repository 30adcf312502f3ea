"""Times walmask, masking a backlog through the WebAssembly `redact`, beside a reader that discards it."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from common import BUILD, HERE, MARKER, Measurement, Options, catch_up, measure, report, run_benchmark
from server import DATABASE, READER, BenchError, Server, throwaway_server

MASKED_COLUMNS = ("email", "ssn", "phone")


@contextmanager
def backlog(server: Server, rows: int, per_transaction: int) -> Iterator[None]:
    """Leaves that many inserts waiting in the slot `original`."""
    server.sql((HERE / "schema.sql").read_text())
    server.sql(f"grant select on customers to {READER}")
    server.sql("create publication bench for table customers with (publish_via_partition_root)")
    server.sql("select pg_create_logical_replication_slot('original', 'pgoutput')")
    server.sql((HERE / "load.sql").read_text(), rows=rows, per_transaction=per_transaction)
    yield
    server.sql("select pg_drop_replication_slot('original'); drop publication bench; drop table customers")


@contextmanager
def copied_slot(server: Server) -> Iterator[None]:
    server.sql("select pg_copy_logical_replication_slot('original', 'measured')")
    yield
    server.sql("select pg_terminate_backend(active_pid, 60000) from pg_replication_slots where active")
    server.sql("select pg_drop_replication_slot('measured')")


def run_drain(server: Server, rows: int) -> Measurement:
    last_row = f"customer{rows}@example.test"
    with copied_slot(server):
        command = [sys.executable, str(HERE / "drain.py"), str(server.port), DATABASE, "measured", last_row]
        cost, printed = measure(command, {})
    # Its own clock leaves out Python's start-up, which is no part of the limit.
    return replace(cost, seconds=float(printed))


def run_walmask(server: Server, rows: int, binary: Path) -> Measurement:
    # Not in the temporary folder, which may be in memory, where fsync costs nothing.
    with copied_slot(server), tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        cost = catch_up(binary, "stream.toml", Path(folder), SOURCE_URL=server.url)
        check_output(Path(folder) / "out" / "public.customers", rows)
    return cost


def check_output(folder: Path, rows: int) -> None:
    """Every row must be there once, in order, and masked."""
    seen = 0
    for file in sorted(folder.glob("*.jsonl")):
        with file.open() as lines:
            for line in lines:
                seen += 1
                row = json.loads(line)["after"]
                if row["id"] != seen or row["name"] != f"Customer {seen}":
                    raise BenchError(f"event {seen} is not row {seen}")
                if any(row[column] != MARKER for column in MASKED_COLUMNS):
                    raise BenchError(f"event {seen} is not masked")
    if seen != rows:
        raise BenchError(f"walmask wrote {seen} events of {rows}")


def main(options: Options) -> None:
    rows, binary = options.rows, options.binary
    with throwaway_server() as server:
        print(options.heading(server))
        for title, per_transaction in (("100 a transaction", 100), ("one transaction", rows)):
            print(f"\n{rows:,} inserts, {title}\n", flush=True)
            with backlog(server, rows, per_transaction):
                rounds = [
                    (run_drain(server, rows), run_walmask(server, rows, binary))
                    for _ in range(options.runs + 1)
                ]
            # The first round warms the page cache and compiles the plugin.
            drains, walmasks = zip(*rounds[1:], strict=True)
            report({"drain.py": drains, "walmask, wasm `redact`": walmasks}, rows)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
