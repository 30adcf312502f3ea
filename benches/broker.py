"""Throwaway Kafka brokers on loopback, and `kcat` to talk to them."""

import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from common import BUILD
from server import BenchError, free_port

VENV = BUILD / "test-venv"
MOCK = """
import sys, confluent_kafka
host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
[broker] = host.list_topics(timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
sys.stdin.read()
"""
# Debian 12's librdkafka cannot read Tansu's list of API versions, so kcat borrows that of Confluent's client.
LIBRARIES = VENV.glob("lib/*/site-packages/confluent_kafka.libs/librdkafka*")
KCAT_VARIABLES = {"LD_PRELOAD": ":".join(map(str, LIBRARIES))}


@dataclass(frozen=True)
class Broker:
    address: str

    def kcat(self, *arguments: str) -> list[str]:
        return ["kcat", "-q", "-b", self.address, *arguments]


@contextmanager
def serving(command: Sequence[str | Path]) -> Iterator[subprocess.Popen[str]]:
    if not Path(command[0]).exists():
        raise BenchError(f"{command[0]} is missing: `make bench` installs it")
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def mock_broker() -> Iterator[Broker]:
    """librdkafka's, which costs next to nothing. A topic has four partitions, which keep their last 5 MB."""
    with serving([VENV / "bin" / "python", "-c", MOCK]) as process:
        assert process.stdout
        yield Broker(process.stdout.readline().strip())


@contextmanager
def real_broker() -> Iterator[Broker]:
    """Tansu, which keeps every message in memory."""
    port = free_port()
    url = f"tcp://127.0.0.1:{port}"
    options = ["--listener-url", url, "--advertised-listener-url", url, "--storage-engine", "memory://t/"]
    with serving([BUILD / "tansu", "broker", *options]) as process:
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield Broker(f"127.0.0.1:{port}")
