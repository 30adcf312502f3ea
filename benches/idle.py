"""Measures walmask's CPU time while nothing changes, with all three kinds of sink."""

import time

import targets
from backlog import published
from broker import mock_broker
from common import Options, run_benchmark
from product import FILES, Walmask, scratch, to_kafka, to_postgres
from server import throwaway_server

SETTLING_S = 3
# Three rescans of the catalog.
WATCHED_S = 30


def main(options: Options) -> None:
    shares = []
    print("| Tables | Share of a core |\n|---|---|")
    with throwaway_server() as source, throwaway_server() as target, mock_broker() as broker:
        for title, workload in (("1", "customers"), ("1,000", "tables")):
            target.sql(f"create database {workload}")
            sinks = FILES + to_postgres(target.superuser_url(workload)) + to_kafka(broker.address, workload)
            with published(source, workload), scratch() as folder:
                walmask = Walmask(options.binary, folder, source.url, sinks, "emails")
                walmask.catch_up()
                with walmask.live() as live:
                    time.sleep(SETTLING_S)
                    before = live.cpu_seconds()
                    time.sleep(WATCHED_S)
                    shares.append((live.cpu_seconds() - before) / WATCHED_S * 100)
            print(f"| {title} | {shares[-1]:.2f}% |", flush=True)
    targets.IDLE.record(max(shares))


if __name__ == "__main__":
    run_benchmark(main, __doc__)
