"""Changes that wait in a slot, and the readers that walmask is measured beside."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from common import HERE, WORKLOADS, Measurement, measure
from server import DATABASE, READER, Server

LAST_CHANGE = "the end of the backlog"
# Now, so that neither runs during a measurement.
SETTLE = "vacuum (freeze, analyze); checkpoint"
DROP_SLOTS = """select pg_terminate_backend(active_pid, 60000) from pg_replication_slots where active;
select pg_drop_replication_slot(slot_name) from pg_replication_slots"""


def script(name: str) -> str:
    return (WORKLOADS / f"{name}.sql").read_text()


@contextmanager
def published(server: Server, workload: str = "customers") -> Iterator[None]:
    """A workload's empty tables, in the publication `bench`."""
    server.sql(script(f"{workload}-schema"))
    server.sql(
        f"""grant select on all tables in schema public to {READER};
        select format('create publication bench for table %s with (publish_via_partition_root)',
                      string_agg(tablename, ', ')) from pg_tables where schemaname = 'public' \\gexec"""
    )
    yield
    server.sql(
        f"""{DROP_SLOTS}; drop publication bench;
        select format('drop table %s', tablename) from pg_tables where schemaname = 'public' \\gexec"""
    )


def load(server: Server, workload: str, rows: int, per_transaction: int = 100) -> None:
    server.sql(script(workload), rows=rows, per_transaction=per_transaction)
    server.sql(SETTLE)


@contextmanager
def backlog(server: Server, workload: str, rows: int, per_transaction: int = 100) -> Iterator[None]:
    """Leaves that many changes waiting in the slot `original`."""
    with published(server, workload):
        # Only drain.py reads this table, to know where to stop.
        server.sql("create schema if not exists bench; create table bench.finish (mark text)")
        server.sql("create publication finish for table bench.finish")
        server.sql("select pg_create_logical_replication_slot('original', 'pgoutput')")
        server.sql(script(workload), rows=rows, per_transaction=per_transaction)
        server.sql(f"insert into bench.finish values ('{LAST_CHANGE}'); {SETTLE}")
        yield
        server.sql("drop publication finish; drop table bench.finish")


@contextmanager
def copied_slot(server: Server) -> Iterator[None]:
    """The slot `measured`, so that each run reads the same WAL."""
    server.sql("select pg_copy_logical_replication_slot('original', 'measured')")
    yield
    server.sql(f"{DROP_SLOTS} where slot_name = 'measured'")


def drain(server: Server) -> Measurement:
    with copied_slot(server):
        command = [
            sys.executable,
            str(HERE / "drain.py"),
            str(server.port),
            DATABASE,
            "measured",
            LAST_CHANGE,
        ]
        cost, printed = measure(command, {})
    # Its own clock leaves out Python's start-up, which is no part of the limit.
    return replace(cost, seconds=float(printed))


def debezium(server: Server, rows: int, output: Path) -> Measurement:
    with copied_slot(server):
        cost, printed = measure(
            [HERE / "debezium" / "run", str(server.port), DATABASE, str(rows), output], {}
        )
    # Its own clock starts with its first batch, after the JVM and the connector.
    return replace(cost, seconds=rows / int(printed.split()[-1]))
