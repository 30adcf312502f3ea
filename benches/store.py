"""Times a copy under `guarantee = "consistent"`, with --rows originals and with ten times as many."""

import hashlib
import shutil
from pathlib import Path

import targets
from common import HERE, Measurement, Options, measure, peak_mb, report, run_benchmark
from product import scratch
from server import BenchError, Server, throwaway_server

GROWTH = 10
PASSES = ("no guarantee", "new originals", "known originals")
BEFORE_RESULT = b'"email":"'


def take_results(folder: Path, rows: int) -> bytes:
    """Gives a digest of the results in order, and removes their files."""
    digest, seen = hashlib.sha256(), 0
    for file in sorted((folder / "out" / "public.people").glob("*.jsonl")):
        # A line at a time, since a child's peak memory starts at that of this process.
        with file.open("rb") as lines:
            for line in lines:
                result = line.partition(BEFORE_RESULT)[2].partition(b'"')[0]
                if b"@" in result:
                    raise BenchError(f"row {seen + 1} is not masked")
                digest.update(result)
                seen += bool(result)
        file.unlink()
    if seen != rows:
        raise BenchError(f"walmask wrote {seen} rows of {rows}")
    return digest.digest()


def run_round(server: Server, rows: int, binary: Path) -> tuple[list[Measurement], int]:
    """Gives the cost of each pass, and the bytes that the store takes on disk."""
    with scratch() as folder:
        config = shutil.copy(HERE / "store.toml", folder)
        variables = {"SOURCE_URL": server.superuser_url("bench")}
        costs, results = [], []

        def command(mask: str, *arguments: str) -> Measurement:
            return measure([binary, *arguments, "--config", config], variables | {"MASK": mask})[0]

        def copy(mask: str) -> None:
            costs.append(command(mask, "run", "--until-caught-up"))
            results.append(take_results(folder, rows))

        copy("plain")
        command("plain", "teardown")
        shutil.rmtree(folder / "out")
        copy("guaranteed")
        command("guaranteed", "resync", "--all")
        copy("guaranteed")
        if results[1] != results[2]:
            raise BenchError("the second copy did not get the results of the first")
        size = (folder / "state" / "mappings.redb").stat().st_blocks * 512
        command("guaranteed", "teardown")
    return costs, size


def main(options: Options) -> None:
    with throwaway_server() as server:
        print(options.heading(server))
        for rows, runs in ((options.rows, options.runs), (options.rows * GROWTH, 1)):
            print(f"\nA copy of {rows:,} different originals, {runs} times\n", flush=True)
            server.sql("create table people (id bigint, email text)")
            server.sql(
                "insert into people select n, 'customer' || n || '@example.test' "
                "from generate_series(1, :rows) n;"
                "alter table people add primary key (id); vacuum freeze people; checkpoint",
                rows=rows,
            )
            costs, sizes = zip(*(run_round(server, rows, options.binary) for _ in range(runs)), strict=True)
            report(dict(zip(PASSES, zip(*costs, strict=True), strict=True)), rows)
            print(f"\nThe store takes {max(sizes) / 1e6:,.0f} MB on disk.")
            server.sql("drop table people")
    # The one round at the larger size.
    plain, new, _ = costs[0]
    targets.GUARANTEE.record(new.seconds / plain.seconds)
    targets.GUARANTEE_MEMORY.record(peak_mb(costs[0]))


if __name__ == "__main__":
    run_benchmark(main, __doc__)
