"""Times walmask beside decoding alone on backlogs of other shapes, each also at ten times its size."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import targets
from backlog import backlog, copied_slot, decoding_alone
from common import Measurement, Options, median_seconds, peak_mb, run_benchmark, spread, take_turns
from outputs import check_events
from product import ADOPTED_SLOT, Walmask, scratch
from server import Server, throwaway_server


@dataclass(frozen=True)
class Shape:
    title: str
    workload: str
    rules: str
    masks: int
    """Masked values in each event."""
    share: float
    """Its smaller size, as a share of `--rows`."""
    per_transaction: int = 100


SHAPES = [
    Shape("Seven columns", "customers", "customers", 3, 1),
    Shape("One transaction", "customers", "customers", 3, 0.1, per_transaction=10**9),
    Shape("One-row transactions", "customers", "customers", 3, 0.1, per_transaction=1),
    Shape("`pgbench`'s updates", "pgbench", "emails", 1, 0.09),
    Shape("100 columns", "wide", "emails", 10, 0.03),
    Shape("10 kB JSON with `paths`", "documents", "documents", 10, 0.003),
    Shape("1,000 tables", "tables", "emails", 1, 0.2),
]


def to_files(server: Server, binary: Path, shape: Shape, rows: int) -> Measurement:
    with copied_slot(server), scratch() as folder:
        cost = Walmask(binary, folder, server.url, rules=shape.rules, source=ADOPTED_SLOT).catch_up()
        check_events(folder, rows, shape.masks)
    return cost


def measure_shape(server: Server, options: Options, shape: Shape, rows: int) -> list[Measurement]:
    with backlog(server, shape.workload, rows, shape.per_transaction):
        readers = {
            "decoding alone": partial(decoding_alone, server, rows),
            "walmask": partial(to_files, server, options.binary, shape, rows),
        }
        limit, own = take_turns(readers, options).values()
    cpu = sorted(run.cpu_seconds or 0 for run in own)[len(own) // 2]
    ratio = median_seconds(own) / median_seconds(limit)
    times = f"{spread(limit)} | {spread(own)} | {ratio:.2f}x"
    print(f"| {shape.title} | {rows:,} | {times} | {cpu:.2f} | {peak_mb(own):.0f} |", flush=True)
    return own


def main(options: Options) -> None:
    growth = []
    with throwaway_server() as server:
        print(f"{options.heading(server)}\n")
        # Compiles the plugin.
        with backlog(server, "customers", 100):
            to_files(server, options.binary, SHAPES[0], 100)
        print(
            "| Shape | Events | Decoding alone, s | walmask, s | Ratio | CPU s | Peak MB |\n"
            + "|---" * 7
            + "|"
        )
        for shape in filter(lambda shape: options.only in shape.title, SHAPES):
            # pgbench's transactions have three changes.
            rows = max(round(options.rows * shape.share), 3)
            rows -= rows % 3 if shape.workload == "pgbench" else 0
            small, large = (measure_shape(server, options, shape, size) for size in (rows, rows * 10))
            growth.append((median_seconds(large) / median_seconds(small), peak_mb(large) / peak_mb(small)))
    if len(growth) == len(SHAPES):
        times, peaks = zip(*growth, strict=True)
        targets.TENFOLD.record(max(times))
        targets.TENFOLD_MEMORY.record(max(peaks))


if __name__ == "__main__":
    run_benchmark(main, __doc__)
