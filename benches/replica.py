"""Times walmask, masking a backlog into a second server, beside a native subscription that masks nothing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import targets
from backlog import load, published, script
from common import Measurement, Options, median_seconds, report, run_benchmark
from outputs import checksum
from product import Walmask, scratch, to_postgres
from server import BenchError, Server, throwaway_server

PER_TRANSACTION = 100
WORKLOADS = {"inserts": "customers", "updates and deletes": "mix"}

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
    masks: ClassVar = False
    source: Server
    target: Server

    def set_up(self) -> None:
        self.target.sql(script("customers-schema"), self.database)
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
class Sidecar:
    title: ClassVar = "walmask, `redact`"
    database: ClassVar = "masked"
    masks: ClassVar = True
    source: Server
    target: Server
    binary: Path
    folder: Path

    def set_up(self) -> None:
        self.apply(end="")

    def apply(self, end: str) -> Measurement:
        """It finds the end of the backlog by itself."""
        sink = to_postgres(self.target.superuser_url(self.database))
        return Walmask(self.binary, self.folder, self.source.url, sink).catch_up()


Reader = Subscription | Sidecar


@contextmanager
def stopped_readers(source: Server, target: Server, binary: Path) -> Iterator[list[Reader]]:
    """An empty table, and for each reader a slot and an empty copy."""
    with published(source), scratch() as folder:
        source.sql(f"{FINISH}; insert into finish values (1); create publication finish for table finish")
        readers: list[Reader] = [Subscription(source, target), Sidecar(source, target, binary, folder)]
        for reader in readers:
            target.sql(f"create database {reader.database}")
            reader.set_up()
        yield readers
        target.sql("drop subscription native", Subscription.database)
        for reader in readers:
            target.sql(f"drop database {reader.database} with (force)")
        source.sql("drop publication finish")


def run(reader: Reader, end: str) -> Measurement:
    reader.target.sql("checkpoint")
    cost = reader.apply(end)
    if reader.target.sql(checksum(masked=False), reader.database) != reader.source.sql(
        checksum(reader.masks)
    ):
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
                for workload, name in WORKLOADS.items():
                    load(source, name, options.rows, PER_TRANSACTION)
                    end = source.sql(END_OF_BACKLOG)
                    for reader in reversed(readers) if turn % 2 else readers:
                        results[workload, reader.title].append(run(reader, end))
    ratios = []
    for workload in WORKLOADS:
        print(f"\n{options.rows:,} {workload}, {PER_TRANSACTION} a transaction\n")
        native, own = (results[workload, title] for title in (Subscription.title, Sidecar.title))
        report({Subscription.title: native, Sidecar.title: own}, options.rows)
        ratios.append(median_seconds(native) / median_seconds(own))
    targets.REPLICA.record(min(ratios))


if __name__ == "__main__":
    run_benchmark(main, __doc__)
