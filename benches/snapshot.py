"""Times walmask's first copy, to files and to a second server, beside Postgres's own COPY."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import targets
from backlog import DROP_SLOTS, load, published, script
from common import Measurement, Options, environment, median_seconds, report, run_benchmark, take_turns
from outputs import check_customers, checksum, files, pieces
from product import Walmask, scratch, to_postgres
from server import BenchError, Server, throwaway_server

COPY = "copy"


def psql(server: Server, url: str, statement: str) -> list[str]:
    return [str(server.programs / "psql"), "-Xq", "--command", statement, url]


def copy_into_a_file(source: Server, rows: int) -> Measurement:
    """It does not sync the file, as walmask does."""
    with scratch() as folder:
        with (folder / "rows").open("wb") as output:
            started = time.perf_counter()
            command = psql(source, source.url, "copy customers to stdout")
            subprocess.run(command, stdout=output, env=environment({}), check=True)
            seconds = time.perf_counter() - started
        if sum(piece.count(b"\n") for piece in pieces([folder / "rows"])) != rows:
            raise BenchError("COPY did not write every row")
    return Measurement(seconds)


def walmask_to_files(source: Server, options: Options) -> Measurement:
    with scratch() as folder:
        cost = Walmask(options.binary, folder, source.url).catch_up()
        check_customers(files(folder), options.rows)
    source.sql(DROP_SLOTS)
    return cost


@contextmanager
def empty_database(target: Server, expected: str) -> Iterator[str]:
    """Gives its URL. Afterwards it must have that checksum."""
    target.sql(f"create database {COPY}; checkpoint")
    yield target.superuser_url(COPY)
    if target.sql(checksum(masked=False), COPY) != expected:
        raise BenchError("the target differs from the source")
    target.sql(f"drop database {COPY} with (force)")


def copy_pipe(source: Server, target: Server, expected: str) -> Measurement:
    """It builds the key after the load, which is quicker, and is what walmask does."""
    with empty_database(target, expected) as url:
        target.sql(script("customers-schema") + "alter table customers drop constraint customers_pkey", COPY)
        started = time.perf_counter()
        command = psql(source, source.url, "copy customers to stdout")
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment({})) as reader:
            command = psql(target, url, "copy customers from stdin")
            subprocess.run(command, stdin=reader.stdout, env=environment({}), check=True)
        target.sql("alter table customers add primary key (id)", COPY)
        return Measurement(time.perf_counter() - started)


def walmask_to_postgres(source: Server, target: Server, options: Options, expected: str) -> Measurement:
    with empty_database(target, expected) as url, scratch() as folder:
        cost = Walmask(options.binary, folder, source.url, to_postgres(url)).catch_up()
    source.sql(DROP_SLOTS)
    return cost


def main(options: Options) -> None:
    with throwaway_server() as source, throwaway_server() as target, published(source):
        print(options.heading(source), flush=True)
        load(source, "customers", options.rows)
        raw, masked = (source.sql(checksum(masked)) for masked in (False, True))
        # Warms the page cache and compiles the plugin.
        walmask_to_files(source, options)
        contests = {
            targets.COPY_TO_FILES: {
                "`COPY` into a file": partial(copy_into_a_file, source, options.rows),
                "walmask to files": partial(walmask_to_files, source, options),
            },
            targets.COPY_TO_POSTGRES: {
                "a `COPY` pipe": partial(copy_pipe, source, target, raw),
                "walmask to Postgres": partial(walmask_to_postgres, source, target, options, masked),
            },
        }
        for goal, readers in contests.items():
            print(f"\n{options.rows:,} rows\n", flush=True)
            results = take_turns(readers, options)
            report(results, options.rows)
            theirs, own = map(median_seconds, results.values())
            goal.record(own / theirs)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
