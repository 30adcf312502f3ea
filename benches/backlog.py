"""Changes that wait in a slot, and the readers that walmask is measured beside."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from common import HERE, WORKLOADS, Measurement, measure
from network import Route
from server import DATABASE, READER, BenchError, Server

DEBEZIUM = HERE / "debezium" / "run"
DECODE = """select count(*) from pg_logical_slot_peek_binary_changes(
  'measured', null, null, 'proto_version', '1', 'publication_names', 'bench')"""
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
        server.sql("select pg_create_logical_replication_slot('original', 'pgoutput')")
        load(server, workload, rows, per_transaction)
        yield


@contextmanager
def copied_slot(server: Server) -> Iterator[None]:
    """The slot `measured`, so that each run reads the same WAL."""
    server.sql("select pg_copy_logical_replication_slot('original', 'measured')")
    yield
    server.sql(f"{DROP_SLOTS} where slot_name = 'measured'")


def decoding_alone(server: Server, rows: int) -> Measurement:
    """The server decodes the backlog and sends none of it, nor writes it to a temporary file."""
    with copied_slot(server), server.session() as query:
        query("select set_config('work_mem', '4GB', false)")
        started = time.perf_counter()
        if int(query(DECODE)) < rows:
            raise BenchError("the slot has fewer changes than were made")
        return Measurement(time.perf_counter() - started)


def debezium(server: Server, route: Route, rows: int, output: Path) -> Measurement:
    # Its packages cannot be fetched from within a namespace.
    measure([DEBEZIUM], {})
    with copied_slot(server):
        place = [route.host, str(server.port), DATABASE, route.sslmode]
        cost, printed = measure([*route.reader.enter, DEBEZIUM, *place, str(rows), output], {})
    # Its own clock starts with its first batch, after the JVM and the connector.
    return replace(cost, seconds=rows / int(printed.split()[-1]))
