"""Times subsets of ten times --rows beside the whole: `copy`, and `run` over backlogs of --rows changes.

The rows are tenants, their orders and the orders' items. The parts are `copy` and `live`.
"""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import targets
from backlog import load, script
from common import MARKER, Measurement, Options, median_seconds, peak_mb, report, run_benchmark, take_turns
from outputs import RAW_DOMAIN, files, pieces
from product import FILES, Walmask, scratch
from server import READER, BenchError, Server, throwaway_server

# The percentage of the tenants that each reader gets.
SHARES = {"the whole": 100, "a 1% subset": 1, "a 50% subset": 50}
TABLES = ("tenants", "orders", "items")
# Each takes long, and a live one needs a backlog of its own.
MOST_RUNS = 2
SMALLEST = 1000
PUBLISH = f"""grant select on tenants, orders, items to {READER};
create publication bench for table tenants, orders, items with (publish_via_partition_root)"""
CASCADE = '[[rules]]\ntables = ["public.tenants"]\nwhere = "bucket < {}"\ncascade = true\n'
# The tenant of each row, and of each change in a backlog, given the last order and item before it.
ALL_ROWS = """select id from tenants union all select tenant_id from orders
union all select tenant_id from items join orders o on o.id = order_id"""
CHANGES = """select tenant_id from orders where id > {0}
union all select tenant_id from items i join orders o on o.id = order_id where i.id > {1} or i.id <= {2}"""


def walmask(source: Server, options: Options, folder: Path, share: int) -> Walmask:
    rules = CASCADE.format(share) if share < SHARES["the whole"] else ""
    return Walmask(options.binary, folder, source.url, rules + FILES, "tenants", f'slot = "share_{share}"')


def take_events(folder: Path, expected: int) -> None:
    """Removes the files, which must have that many masked events."""
    paths = [path for table in TABLES for path in files(folder, f"public.{table}")]
    events = masked = raw = 0
    for piece in pieces(paths):
        events += piece.count(b"\n")
        masked, raw = masked + piece.count(MARKER.encode()), raw + piece.count(RAW_DOMAIN)
    if (events, masked, raw) != (expected, expected, 0):
        raise BenchError(f"walmask wrote {events} events of {expected}, of which {masked} are masked")
    for path in paths:
        path.unlink()


def copy(source: Server, options: Options, share: int, expected: int) -> Measurement:
    with scratch() as folder:
        cost = walmask(source, options, folder, share).copy()
        take_events(folder, expected)
    return cost


def copies(source: Server, options: Options, rows: dict[int, int]) -> None:
    # Warms the page cache and compiles the plugin.
    copy(source, options, 1, rows[1])
    print(f"\n`copy` from {rows[100]:,} rows\n", flush=True)
    readers = {name: partial(copy, source, options, share, rows[share]) for name, share in SHARES.items()}
    results = take_turns(readers, options)
    report(results, rows[100])
    whole, small, _ = map(median_seconds, results.values())
    targets.SUBSET_COPY.record(small / whole)


def count_by_share(source: Server, tenant_ids: str) -> dict[int, int]:
    counts = ", ".join(f"count(*) filter (where bucket < {share})" for share in SHARES.values())
    found = source.sql(f"select {counts} from ({tenant_ids}) rows(id) join tenants using (id)")
    return dict(zip(SHARES.values(), map(int, found.split("|")), strict=True))


def live(source: Server, options: Options, rows: dict[int, int]) -> None:
    """Each reader has a slot of its own, and they all read the same backlogs."""
    with ExitStack() as stack:
        readers = {
            name: walmask(source, options, stack.enter_context(scratch()), share)
            for name, share in SHARES.items()
        }
        first = {}
        for name, reader in readers.items():
            first[name] = [reader.catch_up()]
            take_events(reader.folder, rows[SHARES[name]])
        print(f"\nThe first backfill of `run`, from {rows[100]:,} rows\n", flush=True)
        report(first, rows[100])

        results: dict[str, list[Measurement]] = {name: [] for name in readers}
        for _ in range(options.runs):
            last = [int(source.sql(f"select max(id) from {table}")) for table in ("orders", "items")]
            load(source, "tenants-changes", options.rows)
            expected = count_by_share(source, CHANGES.format(*last, options.rows // 5))
            for name, reader in readers.items():
                results[name].append(reader.catch_up())
                take_events(reader.folder, expected[SHARES[name]])
    print(f"\n`run` over a backlog of {options.rows:,} changes\n", flush=True)
    report(results, options.rows)
    whole, *subsets = results.values()
    for target, subset in zip((targets.SUBSET_RATE, targets.LARGE_SUBSET_RATE), subsets, strict=True):
        target.record(median_seconds(whole) / median_seconds(subset))
    targets.SUBSET_MEMORY.record(max(map(peak_mb, [*subsets, *list(first.values())[1:]])))


def main(options: Options) -> None:
    if options.rows % SMALLEST:
        raise BenchError(f"--rows must be a multiple of {SMALLEST}")
    options = replace(options, runs=min(options.runs, MOST_RUNS))
    with throwaway_server(max_wal_size="4GB") as source:
        print(options.heading(source), flush=True)
        source.sql(script("tenants-schema") + PUBLISH)
        load(source, "tenants", 10 * options.rows)
        rows = count_by_share(source, ALL_ROWS)
        for name, part in {"copy": copies, "live": live}.items():
            if options.only in name:
                part(source, options, rows)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
