"""What the benchmarks share: their options, running walmask, and the table of results."""

import argparse
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from server import BenchError, Server

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "target"
MARKER = "***MASKED***"
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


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

    def heading(self, server: Server) -> str:
        version = server.sql("show server_version").split()[0]
        return f"Postgres {version}, {os.cpu_count()} cores, {self.runs} runs each"


def measure(command: Sequence[str | Path], variables: Mapping[str, str]) -> tuple[Measurement, str]:
    """Runs a command, and gives what it cost and what it printed."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        process = subprocess.Popen(command, env={**inherited, **variables}, stdout=output, stderr=output)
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


def catch_up(binary: Path, config: str, folder: Path, **urls: str) -> Measurement:
    """Runs walmask until it has caught up, with its state and its files in the folder."""
    for name in (config, "rules.toml"):
        shutil.copy(HERE / name, folder)
    variables = {
        "PLUGIN": str(BUILD / "plugins" / "walmask_std.wasm"),
        "XDG_CACHE_HOME": str(BUILD / "bench-cache"),
        "RUST_LOG": "info",
    }
    cost, _ = measure([binary, "run", "--until-caught-up", "--config", folder / config], variables | urls)
    return cost


def report(results: Mapping[str, Sequence[Measurement]], events: int) -> None:
    """Prints a row for each reader, and compares it with the first."""
    first, first_runs = next(iter(results.items()))
    baseline = statistics.median(run.seconds for run in first_runs)
    print(f"| Reader | Median s | Range s | Against {first} | Events/s | CPU s | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for reader, runs in results.items():
        seconds = [run.seconds for run in runs]
        median = statistics.median(seconds)
        cpu = [run.cpu_seconds for run in runs if run.cpu_seconds is not None]
        peaks = [run.peak_mb for run in runs if run.peak_mb is not None]
        usage = f"{statistics.median(cpu):.2f} | {max(peaks):.0f}" if cpu and peaks else "|"
        print(
            f"| {reader} | {median:.2f} | {min(seconds):.2f} to {max(seconds):.2f} "
            f"| {median / baseline:.2f}x | {events / median:,.0f} | {usage} |",
            flush=True,
        )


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
    arguments = parser.parse_args()
    options = Options(arguments.rows, arguments.runs, arguments.binary.resolve())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not options.binary.is_file():
            raise BenchError(f"{options.binary} is missing: `make bench` builds it")
        benchmark(options)
    except BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
