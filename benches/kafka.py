"""Times walmask, masking a backlog to Kafka, beside kcat sending the finished messages and beside files."""

import re
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import targets
from backlog import backlog, copied_slot
from broker import Broker, mock_broker
from common import (
    Measurement,
    Options,
    environment,
    measure,
    median_seconds,
    report,
    run_benchmark,
    take_turns,
)
from outputs import REDACTED, files, pieces
from product import ADOPTED_SLOT, Walmask, scratch, to_kafka
from server import BenchError, Server, throwaway_server
from stream import to_files

TOPIC = "customers"
AS_WALMASK = [
    "acks=all",
    "enable.idempotence=true",
    "partitioner=murmur2_random",
    "socket.nagle.disable=true",
]
HEADER = "walmask.id=0000000001D4C0F8-50"
EVENT = re.compile(rb'^(.*?"after":({"id":\d+),.*)$', re.M)


def finished_messages(server: Server, binary: Path, folder: Path) -> Path:
    """A key, a tab and a value on each line."""
    with copied_slot(server):
        Walmask(binary, folder, server.url, source=ADOPTED_SLOT).catch_up()
    with (folder / "messages").open("wb") as messages:
        for piece in pieces(files(folder)):
            messages.write(EVENT.sub(rb"\2}\t\1", piece))
    return folder / "messages"


def check_topic(broker: Broker, rows: int) -> None:
    """The partitions' offsets must add up to the rows, and all that the broker still has must be masked."""
    command = broker.kcat("-C", "-e", "-t", TOPIC, "-o", "beginning", "-f", "%p %o %s\n")
    ends = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment({})) as consumer:
        for line in consumer.stdout or []:
            partition, offset, value = line.split(b" ", 2)
            ends[partition] = int(offset) + 1
            if not REDACTED.search(value):
                raise BenchError("a message is not masked")
    if sum(ends.values()) != rows:
        raise BenchError(f"the topic was sent {sum(ends.values())} messages of {rows}")


def checked(produce: Callable[[Broker], Measurement], rows: int) -> Measurement:
    with mock_broker() as broker:
        cost = produce(broker)
        check_topic(broker, rows)
    return cost


def kcat(messages: Path, broker: Broker) -> Measurement:
    properties = [word for setting in AS_WALMASK for word in ("-X", setting)]
    command = broker.kcat("-P", "-t", TOPIC, "-K", "\t", "-H", HEADER, *properties, "-l", str(messages))
    return measure(command, {})[0]


def walmask(server: Server, binary: Path, broker: Broker) -> Measurement:
    with copied_slot(server), scratch() as folder:
        sink = to_kafka(broker.address, TOPIC)
        return Walmask(binary, folder, server.url, sink, source=ADOPTED_SLOT).catch_up()


def main(options: Options) -> None:
    rows, binary = options.rows, options.binary
    with throwaway_server() as server, backlog(server, "customers", rows), scratch() as folder:
        print(f"{options.heading(server)}\n\n{rows:,} inserts, 100 a transaction\n", flush=True)
        readers = {
            "kcat": partial(checked, partial(kcat, finished_messages(server, binary, folder)), rows),
            "walmask to files": partial(to_files, server, options),
            "walmask to Kafka": partial(checked, partial(walmask, server, binary), rows),
        }
        results = take_turns(readers, options)
    report(results, rows)
    *baselines, own = map(median_seconds, results.values())
    targets.KAFKA.record(max(baselines) / own)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
