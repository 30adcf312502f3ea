"""Times walmask, masking a backlog into a second server, beside a native subscription that masks nothing."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from common import BUILD, HERE, MARKER, Measurement, Options, catch_up, report, run_benchmark
from server import READER, BenchError, Server, throwaway_server

PER_TRANSACTION = 100
WORKLOADS = {"inserts": "load.sql", "updates and deletes": "mix.sql"}
RAW = "id, name, email, ssn, phone, address, created_at"
MASKED = f"id, name, '{MARKER}', '{MARKER}', '{MARKER}', address, created_at"

# A commit flushes all that came before it, and this one gives the subscription a last change to wait for.
END_OF_BACKLOG = "update finish set at = now() returning pg_current_wal_insert_lsn()"
FINISH = "create table finish (id int primary key, at timestamptz)"

# It polls inside the server, since starting psql for each look would take CPU from what is measured.
AWAIT_SUBSCRIPTION = """
set statement_timeout = '1h';
do $$ begin
  while not exists (select from pg_replication_origin_status where remote_lsn > '{end}') loop
    perform pg_sleep(0.005);
  end loop;
  perform pg_replication_origin_progress(external_id, true) from pg_replication_origin_status; -- flushes
end $$;
select extract(epoch from clock_timestamp() - backend_start)
from pg_stat_activity join pg_stat_subscription using (pid) where pg_stat_subscription.relid is null
"""


@dataclass(frozen=True)
class Subscription:
    title: ClassVar = "subscription"
    database: ClassVar = "native"
    columns: ClassVar = RAW
    source: Server
    target: Server

    def set_up(self) -> None:
        self.target.sql((HERE / "schema.sql").read_text(), self.database)
        self.target.sql(
            f"""{FINISH}; insert into finish values (1);
            create subscription native connection '{self.source.url}' publication bench, finish
            with (enabled = false, copy_data = false)""",
            self.database,
        )

    def apply(self, end: str) -> Measurement:
        self.target.sql("alter subscription native enable", self.database)
        seconds = float(self.target.sql(AWAIT_SUBSCRIPTION.format(end=end), self.database))
        self.target.sql("alter subscription native disable", self.database)
        return Measurement(seconds)


@dataclass(frozen=True)
class Walmask:
    title: ClassVar = "walmask, wasm `redact`"
    database: ClassVar = "masked"
    columns: ClassVar = MASKED
    source: Server
    target: Server
    binary: Path
    folder: Path

    def set_up(self) -> None:
        self.apply(end="")

    def apply(self, end: str) -> Measurement:
        """It finds the end of the backlog by itself."""
        urls = {"SOURCE_URL": self.source.url, "TARGET_URL": self.target.superuser_url(self.database)}
        return catch_up(self.binary, "replica.toml", self.folder, **urls)


Reader = Subscription | Walmask


@contextmanager
def stopped_readers(source: Server, target: Server, binary: Path) -> Iterator[list[Reader]]:
    """An empty table, and for each reader a slot and an empty copy."""
    source.sql((HERE / "schema.sql").read_text())
    source.sql(
        f"""grant select on customers to {READER};
        create publication bench for table customers with (publish_via_partition_root);
        {FINISH}; insert into finish values (1); create publication finish for table finish"""
    )
    # Not in the temporary folder, which may be in memory, where fsync costs nothing.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        readers: list[Reader] = [Subscription(source, target), Walmask(source, target, binary, Path(folder))]
        for reader in readers:
            target.sql(f"create database {reader.database}")
            reader.set_up()
        yield readers
    target.sql("drop subscription native", Subscription.database)
    for reader in readers:
        target.sql(f"drop database {reader.database} with (force)")
    source.sql(
        """select pg_terminate_backend(active_pid, 60000) from pg_replication_slots where active;
        select pg_drop_replication_slot(slot_name) from pg_replication_slots;
        drop publication bench, finish; drop table customers, finish"""
    )


def checksum(columns: str) -> str:
    return f"select count(*), sum(hashtextextended(row({columns})::text, 0)) from customers"


def run(reader: Reader, end: str) -> Measurement:
    reader.target.sql("checkpoint")
    cost = reader.apply(end)
    if reader.target.sql(checksum(RAW), reader.database) != reader.source.sql(checksum(reader.columns)):
        raise BenchError(f"{reader.title}: the target differs from the source")
    # Now, so that autovacuum does not do it during the other reader's turn.
    reader.target.sql("vacuum (freeze, analyze) customers", reader.database)
    return cost


def main(options: Options) -> None:
    results: dict[tuple[str, str], list[Measurement]] = defaultdict(list)
    with throwaway_server() as source, throwaway_server() as target:
        print(options.heading(source), flush=True)
        for turn in range(options.runs):
            with stopped_readers(source, target, options.binary) as readers:
                for workload, script in WORKLOADS.items():
                    source.sql(
                        (HERE / script).read_text(), rows=options.rows, per_transaction=PER_TRANSACTION
                    )
                    end = source.sql(END_OF_BACKLOG)
                    for reader in reversed(readers) if turn % 2 else readers:
                        results[workload, reader.title].append(run(reader, end))
    for workload in WORKLOADS:
        print(f"\n{options.rows:,} {workload}, {PER_TRANSACTION} a transaction\n")
        report(
            {title: results[workload, title] for title in (Subscription.title, Walmask.title)}, options.rows
        )


if __name__ == "__main__":
    run_benchmark(main, __doc__)
