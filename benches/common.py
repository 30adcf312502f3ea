"""What the benchmarks share: their options, measuring a command, and the table of results."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from server import BenchError, Server

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "target"
WORKLOADS = HERE / "workloads"
PATIENCE_S = 1800
MARKER = "***MASKED***"
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
T = TypeVar("T")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float | None = None
    peak_mb: float | None = None
    """Neither is known for a reader that runs inside a server."""


@dataclass(frozen=True)
class Options:
    rows: int
    runs: int
    binary: Path
    only: str
    baseline: Path | None

    def heading(self, server: Server) -> str:
        version = server.sql("show server_version").split()[0]
        return f"Postgres {version}, {os.cpu_count()} cores, {self.runs} runs each"


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")} | dict(variables)


def measure(command: Sequence[str | Path], variables: Mapping[str, str]) -> tuple[Measurement, str]:
    """Runs a command, and gives what it cost and what it printed."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, env=environment(variables), stdout=output, stderr=output)
        # walmask would try for ever after a fault such as a full disk.
        deadline = threading.Timer(PATIENCE_S, os.kill, [process.pid, signal.SIGKILL])
        deadline.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        except BaseException:
            process.kill()
            process.wait()
            raise
        finally:
            deadline.cancel()
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        printed = output.read()
    if process.returncode != 0:
        raise BenchError(f"{command[0]} exited with {process.returncode}:\n{printed}")
    return Measurement(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MAXRSS_UNIT / 1e6), printed


def take_turns(readers: Mapping[str, Callable[[], T]], options: Options) -> dict[str, list[T]]:
    """One run of each in a round, so that a change in the machine's speed meets them all."""
    results: dict[str, list[T]] = {name: [] for name in readers}
    for _ in range(options.runs):
        for name, run in readers.items():
            results[name].append(run())
    return results


def median_seconds(runs: Sequence[Measurement]) -> float:
    return statistics.median(run.seconds for run in runs)


def peak_mb(runs: Sequence[Measurement]) -> float:
    return max(run.peak_mb or 0 for run in runs)


def spread(runs: Sequence[Measurement]) -> str:
    seconds = [run.seconds for run in runs]
    return f"{median_seconds(runs):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


def report(results: Mapping[str, Sequence[Measurement]], events: int) -> None:
    """Prints a row for each reader, and compares it with the first."""
    first, first_runs = next(iter(results.items()))
    print(f"| Reader | Seconds | Against {first} | Events/s | CPU s | Peak MB |\n|---|---|---|---|---|---|")
    for reader, runs in results.items():
        median = median_seconds(runs)
        cpu = [run.cpu_seconds for run in runs if run.cpu_seconds is not None]
        usage = f"{statistics.median(cpu):.2f} | {peak_mb(runs):.0f}" if cpu else "|"
        ratio = median / median_seconds(first_runs)
        print(f"| {reader} | {spread(runs)} | {ratio:.2f}x | {events / median:,.0f} | {usage} |", flush=True)


def positive(text: str) -> int:
    number = int(text)
    if number < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return number


def run_benchmark(benchmark: Callable[[Options], None], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="changes in each backlog")
    parser.add_argument("--runs", type=positive, default=5, help="measured runs of each reader")
    parser.add_argument("--binary", type=Path, default=BUILD / "release" / "walmask")
    parser.add_argument(
        "--only", default="", help="a part of the title of a shape, or of one of a benchmark's parts"
    )
    parser.add_argument("--baseline", type=Path, help="for backfill.py, another build to time beside it")
    arguments = parser.parse_args()
    baseline = arguments.baseline and arguments.baseline.resolve()
    options = Options(arguments.rows, arguments.runs, arguments.binary.resolve(), arguments.only, baseline)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not options.binary.is_file():
            raise BenchError(f"{options.binary} is missing: `make bench` builds it")
        if baseline and not baseline.is_file():
            raise BenchError(f"--baseline {baseline} is missing")
        benchmark(options)
    except BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
