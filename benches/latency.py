"""Measures the time from a commit in the source until its rows can be read in Kafka or in Postgres."""

import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import targets
from backlog import published
from broker import mock_broker
from common import Options, environment, run_benchmark, take_turns
from outputs import REDACTED, checksum
from product import Live, Walmask, scratch, to_kafka, to_postgres
from server import BenchError, Server, throwaway_server

RATE, SECONDS, CLIENTS = 5000, 15, 8
TOPIC = "customers"
INSERT = """insert into customers
select n, 'Customer ' || n, 'customer' || n || '@example.test', '078-05-1120', '+1-555-0100',
       'Springfield', now()
from (select nextval('ids') from generate_series(1, :rows)) ids(n)"""
COMMIT_TIMES = "select extract(epoch from pg_xact_commit_timestamp(xmin)) from customers order by id"


def write(source: Server, live: Live, per_transaction: int) -> list[float]:
    """Commits at random moments. Gives each row's commit time, once all are delivered."""
    pace = [
        f"--rate={RATE // per_transaction}",
        f"--time={SECONDS}",
        f"--client={CLIENTS}",
        "--random-seed=1",
    ]
    script = ["--no-vacuum", "--protocol=prepared", f"--define=rows={per_transaction}", "--file=-"]
    source.sql("drop sequence if exists ids; create sequence ids")
    source.run("pgbench", *pace, *script, *source.login(), stdin=INSERT)
    committed = list(map(float, source.sql(COMMIT_TIMES).split()))
    if len(committed) < 0.85 * RATE * SECONDS:
        raise BenchError(f"the source took only {len(committed) // SECONDS} rows a second")
    live.wait_until(lambda: live.metric("commit_to_sink_seconds_count") == len(committed))
    return committed


def to_a_replica(source: Server, target: Server, binary: Path, per_transaction: int) -> list[float]:
    target.sql("create database masked")
    with published(source), scratch() as folder:
        with Walmask(binary, folder, source.url, to_postgres(target.superuser_url("masked"))).live() as live:
            committed = write(source, live, per_transaction)
        if target.sql(checksum(masked=False), "masked") != source.sql(checksum(masked=True)):
            raise BenchError("the target differs from the source")
    arrived = map(float, target.sql(COMMIT_TIMES, "masked").split())
    target.sql("drop database masked with (force)")
    return [end - start for start, end in zip(committed, arrived, strict=True)]


def note_arrivals(consumer: subprocess.Popen[bytes], arrived: dict[int, float]) -> None:
    for line in consumer.stdout or []:
        if not (found := REDACTED.search(line)):
            raise BenchError("a message is not masked")
        arrived[int(found[1])] = time.time()


def to_a_topic(source: Server, binary: Path, per_transaction: int) -> list[float]:
    """The mock broker never ends a fetch early, so the consumer asks every millisecond."""
    arrived: dict[int, float] = {}
    with published(source), scratch() as folder, mock_broker() as broker, ThreadPoolExecutor() as pool:
        command = broker.kcat("-C", "-u", "-t", TOPIC, "-o", "beginning", "-X", "fetch.wait.max.ms=1")
        with (
            Walmask(binary, folder, source.url, to_kafka(broker.address, TOPIC)).live() as live,
            subprocess.Popen(command, stdout=subprocess.PIPE, env=environment({})) as consumer,
        ):
            try:
                noting = pool.submit(note_arrivals, consumer, arrived)
                # For the consumer to connect.
                time.sleep(1.5)
                committed = write(source, live, per_transaction)
                live.wait_until(lambda: len(arrived) == len(committed) or noting.done())
            finally:
                consumer.terminate()
    noting.result()
    return [arrived[row] - start for row, start in enumerate(committed, 1)]


def percentiles(deliver: Callable[[], list[float]]) -> tuple[float, float, float]:
    """The median and the 99th in milliseconds, and the rate that the source took."""
    delays = deliver()
    cuts = statistics.quantiles(delays, n=100)
    return cuts[49] * 1e3, cuts[98] * 1e3, len(delays) / SECONDS


def main(options: Options) -> None:
    settings = {"track_commit_timestamp": "on"}
    with throwaway_server(**settings) as source, throwaway_server(**settings) as target:
        print(f"{options.heading(source)}\n")
        print("| Sink | Rows a commit | Events/s | p50, ms | p99, ms | Range |\n" + "|---" * 6 + "|")
        worst: dict[targets.Target, float] = {}
        for sink, goal, deliver in (
            ("Kafka", targets.KAFKA_LATENCY, partial(to_a_topic, source, options.binary)),
            ("Postgres", targets.REPLICA_LATENCY, partial(to_a_replica, source, target, options.binary)),
        ):
            sizes = {str(size): partial(percentiles, partial(deliver, size)) for size in (2, 100)}
            for size, runs in take_turns(sizes, options).items():
                middles, tails, rates = zip(*runs, strict=True)
                middle, tail = statistics.median(middles), statistics.median(tails)
                span = f"{min(tails):.1f} to {max(tails):.1f}"
                rate = statistics.median(rates)
                print(f"| {sink} | {size} | {rate:,.0f} | {middle:.1f} | {tail:.1f} | {span} |", flush=True)
                worst[goal] = max(worst.get(goal, 0), tail)
    for goal, tail in worst.items():
        goal.record(tail)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
