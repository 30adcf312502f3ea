"""A throwaway Kafka broker on loopback, and `kcat` to talk to it."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from common import BUILD
from server import BenchError

PYTHON = BUILD / "test-venv" / "bin" / "python"
MOCK = """
import sys, confluent_kafka
host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
[broker] = host.list_topics(timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class Broker:
    address: str

    def kcat(self, *arguments: str) -> list[str]:
        return ["kcat", "-q", "-b", self.address, *arguments]


@contextmanager
def mock_broker() -> Iterator[Broker]:
    """librdkafka's, which costs next to nothing. A topic has four partitions, which keep their last 5 MB."""
    if not PYTHON.exists():
        raise BenchError(f"{PYTHON} is missing: `make bench` installs it")
    with subprocess.Popen(
        [PYTHON, "-c", MOCK], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as host:
        assert host.stdout
        yield Broker(host.stdout.readline().strip())
