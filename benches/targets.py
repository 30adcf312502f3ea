"""What walmask must reach and aims for, and the last figure that was measured for each."""

from dataclasses import dataclass
from pathlib import Path

from common import BUILD

RESULTS = BUILD / "bench-results"


@dataclass(frozen=True)
class Target:
    name: str
    work: str
    unit: str
    must: float
    aim: float | None = None
    more_is_better: bool = False

    @property
    def path(self) -> Path:
        return RESULTS / self.name

    def reaches(self, figure: float, bound: float) -> bool:
        return figure >= bound if self.more_is_better else figure <= bound

    def show(self, figure: float | None) -> str:
        return "" if figure is None else f"{figure:.3g}{self.unit}"

    def verdict(self, figure: float) -> str:
        if not self.reaches(figure, self.must):
            return "**missed**"
        return "aim" if self.aim is not None and self.reaches(figure, self.aim) else "must"

    def record(self, figure: float) -> None:
        RESULTS.mkdir(exist_ok=True)
        self.path.write_text(str(figure))
        print(f"\n{self.work}: {self.show(figure)} ({self.verdict(figure)})", flush=True)

    def raise_to(self, figure: float) -> None:
        """For the worst over several benchmarks."""
        RESULTS.mkdir(exist_ok=True)
        self.path.write_text(str(max(figure, self.figure() or 0)))

    def figure(self) -> float | None:
        return float(self.path.read_text()) if self.path.exists() else None


FILES_UNDER_TLS = Target(
    "files-tls", "Backlog to files over veth and TLS, time against decoding alone", "x", 3, 1.5
)
FILES = Target("files", "The same on loopback", "x", 2.4, 1.3)
DEBEZIUM = Target("debezium", "Events a second against Debezium, both over veth and TLS", "x", 8, 15, True)
KEYED = Target("keyed", "With `email`, `fpe` and `hash`, time against `redact`", "x", 1.3, 1.1)
OVERHEAD = Target("overhead", "Masking overhead an event, three columns", " µs", 1, 0.2)
METRIC = Target("metric", "The overhead metric's distance from that figure", "%", 25)
KAFKA = Target("kafka", "Stream to Kafka, events a second against `kcat` or files", "x", 0.6, 0.9, True)
EXACTLY_ONCE = Target(
    "exactly-once", "Exactly once to Kafka, events a second against at least once", "x", 0.8, None, True
)
REPLICA = Target("replica", "Stream to Postgres, rows a second against a subscription", "x", 1.1, 2, True)
FAR_REPLICA = Target("far-replica", "The same with 2 ms of delay to the target", "x", 1.1, 2, True)
PGSTREAM = Target("pgstream", "Stream to Postgres, rows a second against pgstream", "x", 3, 10, True)
PGSTREAM_COPY = Target(
    "pgstream-copy", "`copy` to Postgres, rows a second against pgstream", "x", 1.5, 3, True
)
GREENMASK_COPY = Target("greenmask-copy", "The same against Greenmask", "x", 1.5, 3, True)
COPY_TO_FILES = Target("copy-to-files", "Snapshot to files, time against `COPY` into a file", "x", 3, 1.5)
COPY_TO_POSTGRES = Target("copy-to-postgres", "Snapshot to Postgres, time against a `COPY` pipe", "x", 1.5, 1)
COPY_TO_CSV = Target("copy-to-csv", "`copy` to CSV, time against `COPY` into a file", "x", 2)
CSV_MEMORY = Target("csv-memory", "`copy` to CSV, peak memory", " MB", 128)
PARQUET_MEMORY = Target("parquet-memory", "`copy` to Parquet, peak memory", " MB", 256)
SUBSET_COPY = Target("subset-copy", "`copy` of a 1% subset, time against the whole", "x", 0.2)
SUBSET_RATE, LARGE_SUBSET_RATE = (
    Target(name, f"Stream under a {share}% subset, changes a second against none", "x", 0.5, None, True)
    for name, share in (("subset-rate", 1), ("large-subset-rate", 50))
)
SUBSET_MEMORY = Target("subset-memory", "Stream under a subset, peak memory", " MB", 128)
KAFKA_LATENCY = Target("kafka-latency", "Commit to Kafka at 5,000 events a second, p99", " ms", 20, 10)
REPLICA_LATENCY = Target("replica-latency", "Commit to Postgres at 5,000 events a second, p99", " ms", 20, 10)
MEMORY = Target("memory", "Peak memory, with a Rust plugin", " MB", 128, 48)
TENFOLD = Target("tenfold", "Ten times the rows, time", "x", 11)
TENFOLD_MEMORY = Target("tenfold-memory", "Ten times the rows, peak memory", "x", 1.5)
GUARANTEE = Target(
    "guarantee", "New originals under a `guarantee` at ten times the rows, time against none", "x", 12, 5
)
GUARANTEE_MEMORY = Target("guarantee-memory", "The same, peak memory", " MB", 128, 64)
MANY_TABLES_WRITES = Target("many-writes", "5,000 tables, bytes written against the events'", "x", 10, 3)
MANY_TABLES_MEMORY = Target("many-memory", "5,000 tables, peak memory", " MB", 128, 64)
IDLE = Target("idle", "Idle, share of a core", "%", 1)
BACKFILL_LAG = Target("backfill-lag", "Backfill, another table's p99 lag above its usual", " s", 2)
BACKFILL_AGAIN = Target("backfill-again", "Backfill, rows read again after a kill at 80%", "%", 5)
BACKFILL_OLDEST = Target("backfill-oldest", "Backfill, oldest transaction or lock on the source", " s", 5)
BACKFILL_MEMORY = Target("backfill-memory", "Backfill, peak memory", " MB", 128)
BACKFILL_TIME = Target("backfill-time", "First copy under writes, time against the baseline", "x", 1.25)

ALL = [target for target in list(globals().values()) if isinstance(target, Target)]
