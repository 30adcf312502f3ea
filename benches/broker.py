"""Throwaway Kafka brokers on loopback, and `kcat` to talk to them."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from common import BUILD, measure
from relay import Relay
from server import BenchError, free_port

PYTHON = BUILD / "test-venv" / "bin" / "python"
JARS = BUILD / "kafka"
MOCK = """
import sys, confluent_kafka
host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
[broker] = host.list_topics(timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
sys.stdin.read()
"""
ADMIN = """
import sys
from confluent_kafka.admin import AdminClient, NewTopic
address, verb, *names = sys.argv[1:]
admin = AdminClient({"bootstrap.servers": address, "log_level": 0})
new = [NewTopic(name, 1) for name in names]
for answer in (admin.create_topics(new) if verb == "create" else admin.delete_topics(names)).values():
    answer.result()
"""
KAFKA_SETTINGS = """
process.roles=broker,controller
node.id=1
log.dirs=data
controller.quorum.voters=1@{controller}
controller.listener.names=CONTROLLER
inter.broker.listener.name=DIRECT
listener.security.protocol.map=CONTROLLER:PLAINTEXT,DIRECT:PLAINTEXT,RELAYED:PLAINTEXT
listeners=CONTROLLER://{controller},DIRECT://{direct},RELAYED://127.0.0.1:{relay.server_port}
advertised.listeners=DIRECT://{direct},RELAYED://127.0.0.1:{relay.port}
log.segment.delete.delay.ms=0
log.initial.task.delay.ms=0
log.cleaner.enable=false
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
broker.session.timeout.ms=600000
"""


@dataclass(frozen=True)
class Broker:
    address: str

    def kcat(self, *arguments: str) -> list[str]:
        return ["kcat", "-q", "-b", self.address, *arguments]

    @contextmanager
    def topics(self, *names: str) -> Iterator[None]:
        """Of one partition each. Only Apache Kafka takes this."""
        measure([PYTHON, "-c", ADMIN, self.address, "create", *names], {})
        yield
        measure([PYTHON, "-c", ADMIN, self.address, "delete", *names], {})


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


@contextmanager
def apache_kafka(folder: Path, relay: Relay) -> Iterator[Broker]:
    """One broker that keeps every message. A client that comes through the relay stays on it."""
    if not JARS.exists() or not PYTHON.exists():
        raise BenchError(f"{JARS} or {PYTHON} is missing: `make bench` installs them")
    controller, direct = (f"127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "settings").write_text(KAFKA_SETTINGS.format(controller=controller, direct=direct, relay=relay))
    java = [
        "java",
        "-XX:+UseSerialGC",
        "-Xmx512m",
        "-XX:-UsePerfData",
        "-Djava.io.tmpdir=.",
        "-cp",
        f"{JARS}/*",
    ]
    storage = [
        "kafka.tools.StorageTool",
        "format",
        "--config=settings",
        "--cluster-id=walmask-bench-clusterA",
    ]
    log = folder / "log"
    with log.open("w") as output:
        subprocess.run([*java, *storage], cwd=folder, stdout=output, stderr=output, check=False)
        with subprocess.Popen(
            [*java, "kafka.Kafka", "settings"], cwd=folder, stdout=output, stderr=output
        ) as kafka:
            try:
                while "Kafka Server started" not in log.read_text():
                    if kafka.poll() is not None:
                        raise BenchError(f"Kafka did not start:\n{log.read_text()[-2000:]}")
                    time.sleep(0.25)
                yield Broker(direct)
            finally:
                kafka.kill()
