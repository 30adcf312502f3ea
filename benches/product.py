"""Runs walmask. Whatever a benchmark does not set here is left at its default."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import targets
from common import BUILD, PATIENCE_S, WORKLOADS, Measurement, environment, measure
from server import THIS_MACHINE, BenchError, Host, free_port

VARIABLES = {
    "PLUGIN": str(BUILD / "plugins" / "walmask_std.wasm"),
    "XDG_CACHE_HOME": str(BUILD / "bench-cache"),
    "RUST_LOG": "info",
}
COMMON = """
[masking]
key = "the key of a benchmark, which hides nothing"
[plugins.std]
path = "${PLUGIN}"
"""
FILES = '[[sinks]]\nname = "lake"\ntype = "file"\npath = "out"\n'
HTTP = '[http]\nlisten = "127.0.0.1:{}"\n'
ADOPTED_SLOT = 'slot = "measured"\nsnapshot = "never"'


def to_postgres(url: str) -> str:
    return f'[[sinks]]\nname = "replica"\ntype = "postgres"\nurl = "{url}"\n'


def to_kafka(address: str, topic: str) -> str:
    return f'[[sinks]]\nname = "bus"\ntype = "kafka"\nbrokers = "{address}"\ntopic = "{topic}"\n'


@contextmanager
def scratch() -> Iterator[Path]:
    """Not in the temporary folder, which may be in memory, where fsync costs nothing."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        yield Path(folder)


@dataclass(frozen=True)
class Live:
    """A walmask that keeps running."""

    process: subprocess.Popen[bytes]
    port: int
    log: Path

    def get(self, route: str) -> tuple[int, str]:
        connection = HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request("GET", route)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except ConnectionError:
            return 0, ""
        finally:
            connection.close()

    def metric(self, name: str, *labels: str) -> float:
        """The sum of its series that have these labels, such as `op="r"`."""
        series = re.findall(rf"^walmask_{name}({{.*}})? (\S+)$", self.get("/metrics")[1], re.M)
        return sum(float(value) for its, value in series if all(label in its for label in labels))

    def wait_until(self, is_so: Callable[[], bool], pause: float = 0.25) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not is_so():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"walmask did not get there:\n{self.log.read_text()}")
            time.sleep(pause)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def peak_mb(self) -> float:
        """Linux only, as are the next three."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def written_bytes(self) -> int:
        """What it has passed to `write`, which is nearly all for files."""
        return int(Path(f"/proc/{self.process.pid}/io").read_text().partition("wchar:")[2].split()[0])

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def masking_seconds(self) -> float:
        """The CPU time of the masking threads, by the kernel's count."""
        nanoseconds = 0
        for task in Path(f"/proc/{self.process.pid}/task").iterdir():
            # Other threads come and go.
            with suppress(FileNotFoundError, ProcessLookupError):
                if (task / "comm").read_text() == "mask\n":
                    nanoseconds += int((task / "schedstat").read_text().split()[0])
        return nanoseconds / 1e9


@dataclass(frozen=True)
class Walmask:
    binary: Path
    folder: Path
    """Holds its config, state and files."""
    source_url: str
    sinks: str = FILES
    rules: str = "customers"
    """A file in workloads/."""
    source: str = ""
    """More lines of `[source]`."""
    host: Host = THIS_MACHINE

    def command(self, extra: str = "", verb: str = "run") -> list[str | Path]:
        source = f'[source]\nurl = "{self.source_url}"\npublication = "bench"\n{self.source}\n'
        config = self.folder / "config.toml"
        config.write_text(
            source + COMMON + (WORKLOADS / f"{self.rules}.toml").read_text() + self.sinks + extra
        )
        return [*self.host.enter, self.binary, verb, "--config", config]

    def catch_up(self) -> Measurement:
        """The clock covers the whole process, from start-up and preflight to the last sync."""
        cost, _ = measure([*self.command(), "--until-caught-up"], VARIABLES)
        targets.MEMORY.raise_to(cost.peak_mb or 0)
        return cost

    def copy(self) -> Measurement:
        return measure(self.command(verb="copy"), VARIABLES)[0]

    def reload(self, live: Live) -> None:
        """Offers the running process these rules."""
        self.command(HTTP.format(live.port))
        live.process.send_signal(signal.SIGHUP)
        live.wait_until(lambda: "reloading" in live.log.read_text())

    def resync(self, table: str, live: Live) -> None:
        measure([*self.command(HTTP.format(live.port), "resync"), table], VARIABLES)

    @contextmanager
    def live(self, streaming: bool = True) -> Iterator[Live]:
        """Without `streaming`, it does not wait for the first copies."""
        port, log = free_port(), self.folder / "log"
        command = self.command(HTTP.format(port))
        with log.open("w") as output:
            process = subprocess.Popen(command, env=environment(VARIABLES), stdout=output, stderr=output)
        try:
            live = Live(process, port, log)
            live.wait_until(lambda: not streaming or "streaming from" in log.read_text())
            yield live
            was_killed = process.returncode == -signal.SIGKILL
        finally:
            process.terminate()
            process.wait()
        if process.returncode != os.EX_OK and not was_killed:
            raise BenchError(f"walmask exited with {process.returncode}:\n{log.read_text()}")
