"""Times a backlog to Apache Kafka, exactly once beside at least once."""

import subprocess
from functools import partial
from itertools import count
from pathlib import Path

import targets
from backlog import backlog, copied_slot
from broker import Broker, apache_kafka
from common import Measurement, Options, environment, median_seconds, report, run_benchmark, take_turns
from outputs import REDACTED
from product import ADOPTED_SLOT, Walmask, scratch, to_kafka
from relay import relay_to
from server import BenchError, Server, free_port, throwaway_server

TOPICS = (f"customers-{number}" for number in count())


def check_topic(broker: Broker, topic: str, rows: int) -> None:
    """A reader of committed messages must get each row once, in order and masked."""
    command = broker.kcat("-C", "-e", "-t", topic, "-o", "beginning", "-X", "isolation.level=read_committed")
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment({})) as consumer:
        ids = [found and int(found[1]) for found in map(REDACTED.search, consumer.stdout or [])]
    if ids != list(range(1, rows + 1)):
        raise BenchError(f"the topic's {len(ids)} messages are not the {rows} masked rows")


def deliver(server: Server, binary: Path, broker: Broker, rows: int, delivery: str) -> Measurement:
    topic = next(TOPICS)
    with copied_slot(server), scratch() as folder, broker.topics(topic):
        sink = f'{to_kafka(broker.address, topic)}delivery = "{delivery}"\n'
        cost = Walmask(binary, folder, server.url, sink, source=ADOPTED_SLOT).catch_up()
        check_topic(broker, topic, rows)
    return cost


def main(options: Options) -> None:
    with (
        throwaway_server() as server,
        backlog(server, "customers", options.rows),
        scratch() as folder,
        relay_to(free_port()) as relay,
        apache_kafka(folder, relay) as broker,
    ):
        print(f"{options.heading(server)}\n\n{options.rows:,} inserts, 100 a transaction\n", flush=True)
        run = partial(deliver, server, options.binary, broker, options.rows)
        readers = {delivery: partial(run, delivery) for delivery in ("at-least-once", "exactly-once")}
        # The JVM compiles its hot code, and the broker makes its log of transactions.
        for reader in readers.values():
            reader()
        results = take_turns(readers, options)
    report(results, options.rows)
    repeating, transactional = map(median_seconds, results.values())
    targets.EXACTLY_ONCE.record(repeating / transactional)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
