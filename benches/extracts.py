"""Times `walmask copy` to CSV and Parquet beside Postgres's own COPY, at --rows and at ten times as many."""

import re
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import targets
from backlog import load, published
from common import (
    BUILD,
    MARKER,
    Measurement,
    Options,
    median_seconds,
    peak_mb,
    report,
    run_benchmark,
    take_turns,
)
from outputs import MASKED, check_customers
from product import FILES, Walmask, scratch
from server import BenchError, Server, throwaway_server
from snapshot import copy_into_a_file

CSV_ROW = re.compile(rb"^(\d+),Customer \1,%s,(%s),%s," % (MASKED, MASKED, MASKED), re.M)
# In a process of its own, because a child's peak memory counts what this one held as it forked.
COUNT_MASKED = """
import duckdb, sys
query = '''select count(*), count(distinct id)
             filter (name = 'Customer ' || id and email = $1 and ssn = $1 and phone = $1)
           from read_parquet($2)'''
print(*duckdb.execute(query, [sys.argv[1], sys.argv[2:]]).fetchone())
"""


def check_parquet(paths: list[Path], rows: int) -> None:
    python = BUILD / "test-venv" / "bin" / "python"
    counts = subprocess.check_output([python, "-c", COUNT_MASKED, MARKER, *paths], text=True).split()
    if counts != [str(rows)] * 2:
        raise BenchError(f"{counts[0]} rows with {counts[1]} masked ones are not each of {rows} rows once")


def walmask_copy(source: Server, options: Options, extension: str) -> Measurement:
    sink = f'{FILES}format = "{extension}"\n' + ("header = false\n" if extension == "csv" else "")
    with scratch() as folder:
        cost = Walmask(options.binary, folder, source.url, sink).copy()
        paths = sorted((folder / "out" / "public.customers").glob(f"*.{extension}"))
        if extension == "csv":
            check_customers(paths, options.rows, CSV_ROW)
        else:
            check_parquet(paths, options.rows)
    return cost


def contest(options: Options) -> list[list[Measurement]]:
    with throwaway_server() as source, published(source):
        print(f"\n{options.heading(source)}, {options.rows:,} rows\n", flush=True)
        load(source, "customers", options.rows)
        # Warms the page cache and compiles the plugin.
        walmask_copy(source, options, "csv")
        readers = {
            "`COPY` into a file": partial(copy_into_a_file, source, options.rows),
            "walmask to CSV": partial(walmask_copy, source, options, "csv"),
            "walmask to Parquet": partial(walmask_copy, source, options, "parquet"),
        }
        results = take_turns(readers, options)
    report(results, options.rows)
    return list(results.values())


def main(options: Options) -> None:
    sizes = [contest(replace(options, rows=options.rows * factor)) for factor in (1, 10)]
    targets.COPY_TO_CSV.record(max(median_seconds(csv) / median_seconds(plain) for plain, csv, _ in sizes))
    targets.CSV_MEMORY.record(max(peak_mb(csv) for _, csv, _ in sizes))
    targets.PARQUET_MEMORY.record(max(peak_mb(parquet) for _, _, parquet in sizes))


if __name__ == "__main__":
    run_benchmark(main, __doc__)
