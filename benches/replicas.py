"""Has several readers apply the same backlogs to a second server, each to a database of its own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from backlog import load, published
from common import Measurement, Options, median_seconds, report
from outputs import checksum
from product import Walmask, scratch, to_postgres
from server import THIS_MACHINE, BenchError, Host, Server

PER_TRANSACTION = 100
WORKLOADS = {"inserts": "customers", "updates and deletes": "mix"}

FINISH = "create table finish (id int primary key, at pg_lsn); insert into finish values (1)"
# A commit flushes all that came before it, and this one gives a reader a last change to wait for.
END_OF_BACKLOG = "update finish set at = pg_current_wal_insert_lsn() returning at"

Results = dict[str, dict[str, list[Measurement]]]
"""By workload, and then by the reader's title."""


class Reader(Protocol):
    masks: ClassVar[bool]

    @property
    def title(self) -> str: ...

    @property
    def database(self) -> str: ...

    def set_up(self, source: Server, target: Server) -> None:
        """Makes its slot and its empty table, and stops."""

    def apply(self, source: Server, target: Server, end: str) -> Measurement:
        """`end` is the value that the backlog's last change gives `finish`."""

    def tear_down(self, source: Server, target: Server) -> None: ...


@dataclass
class Sidecar:
    binary: Path
    source_url: str
    title: str = "walmask, `redact`"
    database: str = "masked"
    target_port: int | None = None
    host: Host = THIS_MACHINE
    masks: ClassVar[bool] = True
    folder: Path = field(init=False)
    cleanup: ExitStack = field(default_factory=ExitStack)

    def set_up(self, source: Server, target: Server) -> None:
        self.folder = self.cleanup.enter_context(scratch())
        self.apply(source, target, end="")

    def apply(self, source: Server, target: Server, end: str) -> Measurement:
        """It finds the end of the backlog by itself."""
        url = target.superuser_url(self.database).replace(
            f":{target.port}/", f":{self.target_port or target.port}/"
        )
        slot = f'slot = "{self.database}"'
        return Walmask(
            self.binary, self.folder, self.source_url, to_postgres(url), source=slot, host=self.host
        ).catch_up()

    def tear_down(self, source: Server, target: Server) -> None:
        self.cleanup.close()


@contextmanager
def stopped(source: Server, target: Server, readers: Sequence[Reader]) -> Iterator[None]:
    """An empty table, and for each reader a slot and an empty copy."""
    with published(source):
        source.sql(f"{FINISH}; create publication finish for table finish")
        for reader in readers:
            target.sql(f"create database {reader.database}")
            reader.set_up(source, target)
        yield
        for reader in readers:
            reader.tear_down(source, target)
            target.sql(f"drop database {reader.database} with (force)")
        source.sql("drop publication finish")


def run(source: Server, target: Server, reader: Reader, end: str) -> Measurement:
    target.sql("checkpoint")
    cost = reader.apply(source, target, end)
    if target.sql(checksum(masked=False), reader.database) != source.sql(checksum(reader.masks)):
        raise BenchError(f"{reader.title}: the target differs from the source")
    # Now, so that autovacuum does not do it during another reader's turn.
    target.sql("vacuum (freeze, analyze) customers", reader.database)
    return cost


def contest(source: Server, target: Server, readers: Sequence[Reader], options: Options) -> Results:
    results: Results = {workload: defaultdict(list) for workload in WORKLOADS}
    for turn in range(options.runs):
        with stopped(source, target, readers):
            for workload, name in WORKLOADS.items():
                load(source, name, options.rows, PER_TRANSACTION)
                end = source.sql(END_OF_BACKLOG)
                for reader in reversed(readers) if turn % 2 else readers:
                    results[workload][reader.title].append(run(source, target, reader, end))
    for workload, runs in results.items():
        print(f"\n{options.rows:,} {workload}, {PER_TRANSACTION} a transaction\n")
        report(runs, options.rows)
    return results


def worst_ratio(results: Results, peer: Reader, own: Reader) -> float:
    """How many times as fast as the peer, on the workload where that is least."""
    return min(
        median_seconds(runs[peer.title]) / median_seconds(runs[own.title]) for runs in results.values()
    )
