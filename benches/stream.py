"""Times walmask, masking a backlog through the WebAssembly `redact`, beside a reader that discards it."""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from server import DATABASE, READER, BenchError, Server, throwaway_server

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent / "target"
MASKED_COLUMNS = ("email", "ssn", "phone")
MARKER = "***MASKED***"
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_mb: float


def measure(command: Sequence[str | Path], variables: Mapping[str, str]) -> tuple[Measurement, str]:
    """Runs a command, and gives what it cost and what it printed."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, env={**os.environ, **variables}, stdout=output, stderr=output)
        try:
            _, status, usage = os.wait4(process.pid, 0)
        except BaseException:
            process.kill()
            process.wait()
            raise
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        printed = output.read()
    if process.returncode != 0:
        raise BenchError(f"{command[0]} exited with {process.returncode}:\n{printed}")
    return Measurement(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MAXRSS_UNIT / 1e6), printed


@contextmanager
def backlog(server: Server, rows: int, per_transaction: int) -> Iterator[None]:
    """Leaves that many inserts waiting in the slot `original`."""
    server.sql((HERE / "schema.sql").read_text())
    server.sql(f"grant select on customers to {READER}")
    server.sql("create publication bench for table customers with (publish_via_partition_root)")
    server.sql("select pg_create_logical_replication_slot('original', 'pgoutput')")
    server.sql((HERE / "load.sql").read_text(), rows=rows, per_transaction=per_transaction)
    yield
    server.sql("select pg_drop_replication_slot('original'); drop publication bench; drop table customers")


@contextmanager
def copied_slot(server: Server) -> Iterator[None]:
    server.sql("select pg_copy_logical_replication_slot('original', 'measured')")
    yield
    server.sql("select pg_terminate_backend(active_pid, 60000) from pg_replication_slots where active")
    server.sql("select pg_drop_replication_slot('measured')")


def run_drain(server: Server, rows: int) -> Measurement:
    last_row = f"customer{rows}@example.test"
    with copied_slot(server):
        command = [sys.executable, str(HERE / "drain.py"), str(server.port), DATABASE, "measured", last_row]
        cost, printed = measure(command, {})
    # Its own clock leaves out Python's start-up, which is no part of the limit.
    return replace(cost, seconds=float(printed))


def run_walmask(server: Server, rows: int, binary: Path) -> Measurement:
    # Not in the temporary folder, which may be in memory, where fsync costs nothing.
    with copied_slot(server), tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as folder:
        config = shutil.copy(HERE / "config.toml", folder)
        variables = {
            "SOURCE_URL": server.url,
            "PLUGIN": str(TARGET / "plugins" / "walmask_std.wasm"),
            "XDG_CACHE_HOME": str(TARGET / "bench-cache"),
            "RUST_LOG": "info",
        }
        cost, _ = measure([binary, "run", "--until-caught-up", "--config", config], variables)
        check_output(Path(folder) / "out" / "public.customers", rows)
    return cost


def check_output(folder: Path, rows: int) -> None:
    """Every row must be there once, in order, and masked."""
    seen = 0
    for file in sorted(folder.glob("*.jsonl")):
        with file.open() as lines:
            for line in lines:
                seen += 1
                row = json.loads(line)["after"]
                if row["id"] != seen or row["name"] != f"Customer {seen}":
                    raise BenchError(f"event {seen} is not row {seen}")
                if any(row[column] != MARKER for column in MASKED_COLUMNS):
                    raise BenchError(f"event {seen} is not masked")
    if seen != rows:
        raise BenchError(f"walmask wrote {seen} events of {rows}")


def report(results: Mapping[str, Sequence[Measurement]], rows: int) -> None:
    limit = statistics.median(run.seconds for run in results["drain.py"])
    print("| Reader | Median s | Range s | Against drain.py | Events/s | CPU s | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for reader, runs in results.items():
        seconds = [run.seconds for run in runs]
        median = statistics.median(seconds)
        cpu = statistics.median(run.cpu_seconds for run in runs)
        print(
            f"| {reader} | {median:.2f} | {min(seconds):.2f} to {max(seconds):.2f} | {median / limit:.2f}x "
            f"| {rows / median:,.0f} | {cpu:.2f} | {max(run.peak_mb for run in runs):.0f} |",
            flush=True,
        )


def positive(text: str) -> int:
    number = int(text)
    if number < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="inserts in each backlog")
    parser.add_argument("--runs", type=positive, default=5, help="measured runs of each reader")
    parser.add_argument("--binary", type=Path, default=TARGET / "release" / "walmask")
    options = parser.parse_args()
    rows, binary = options.rows, options.binary.resolve()
    if not binary.is_file():
        raise BenchError(f"{binary} is missing: `make bench` builds it")

    with throwaway_server() as server:
        version = server.sql("show server_version").split()[0]
        print(f"Postgres {version}, {os.cpu_count()} cores, {options.runs} runs each")
        for title, per_transaction in (("100 a transaction", 100), ("one transaction", rows)):
            print(f"\n{rows:,} inserts, {title}\n", flush=True)
            with backlog(server, rows, per_transaction):
                rounds = [
                    (run_drain(server, rows), run_walmask(server, rows, binary))
                    for _ in range(options.runs + 1)
                ]
            # The first round warms the page cache and compiles the plugin.
            drains, walmasks = zip(*rounds[1:], strict=True)
            report({"drain.py": drains, "walmask, wasm `redact`": walmasks}, rows)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
