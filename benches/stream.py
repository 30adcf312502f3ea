"""Times walmask, masking a backlog to files by four routes, beside decoding alone and beside Debezium."""

import re
import statistics
from collections.abc import Callable
from functools import partial

import targets
from backlog import backlog, copied_slot, debezium, decoding_alone
from common import Measurement, Options, median_seconds, report, run_benchmark, take_turns
from network import Route, network
from outputs import KEYED, REDACTED, check_customers, files
from product import ADOPTED_SLOT, Walmask, scratch
from server import THIS_MACHINE, Server, throwaway_server

REDACT, MASKS = "walmask, `redact`", "walmask, `email`, `fpe`, `hash`"
LOOPBACK = Route("loopback", THIS_MACHINE, "127.0.0.1")


def to_files(
    server: Server,
    options: Options,
    route: Route = LOOPBACK,
    rules: str = "customers",
    masked: re.Pattern[bytes] = REDACTED,
    source: str = "",
) -> Measurement:
    with copied_slot(server), scratch() as folder:
        source = f"{ADOPTED_SLOT}\n{source}"
        cost = Walmask(
            options.binary, folder, route.url(server), rules=rules, source=source, host=route.reader
        ).catch_up()
        check_customers(files(folder), options.rows, masked)
    return cost


def through_debezium(server: Server, route: Route, rows: int) -> Measurement:
    with scratch() as folder:
        cost = debezium(server, route, rows, folder / "events")
        check_customers([folder / "events"], rows)
    return cost


def masking_microseconds(server: Server, options: Options, rules: str) -> tuple[float, float]:
    """For an event: the CPU time of the masking threads by the kernel's count, and what the metric says."""
    with copied_slot(server), scratch() as folder:
        walmask = Walmask(options.binary, folder, server.url, rules=rules, source=ADOPTED_SLOT)
        with walmask.live() as live:
            live.wait_until(lambda: live.metric("event_overhead_seconds_count") == options.rows)
            seconds = live.masking_seconds(), live.metric("event_overhead_seconds_sum")
    return seconds[0] * 1e6 / options.rows, seconds[1] * 1e6 / options.rows


def measure_overhead(server: Server, options: Options) -> None:
    """The benchmark's own figure is the CPU time that masks add to a run without any."""
    rules = ("unmasked", "customers", "keyed")
    runs = take_turns({name: partial(masking_microseconds, server, options, name) for name in rules}, options)
    medians = {
        name: [statistics.median(column) for column in zip(*runs[name], strict=True)] for name in rules
    }
    (base, _), distances = medians["unmasked"], []
    print("\n| Masks | Added CPU, µs an event | `walmask_event_overhead_seconds`, µs |\n|---|---|---|")
    for title, name in ((REDACT, "customers"), (MASKS, "keyed")):
        cpu, metric = medians[name]
        print(f"| {title} | {cpu - base:.3f} | {metric:.3f} |")
        distances.append(abs(metric / (cpu - base) - 1) * 100)
    targets.OVERHEAD.record(medians["customers"][0] - base)
    targets.METRIC.record(max(distances))


def measure_routes(options: Options) -> None:
    with (
        network() as hosts,
        throwaway_server(hosts.servers) as server,
        backlog(server, "customers", options.rows),
    ):
        print(f"{options.heading(server)}\n\n{options.rows:,} inserts, 100 a transaction\n", flush=True)
        run, tls = partial(to_files, server, options), hosts.tls
        # Warms the page cache and compiles the plugin.
        run(tls)
        readers: dict[str, Callable[[], Measurement]] = {
            "decoding alone": partial(decoding_alone, server, options.rows),
            **{f"{REDACT}, {route.title}": partial(run, route) for route in hosts.routes(server)},
            f"{MASKS}, {tls.title}": partial(run, tls, "keyed", KEYED),
            f"{REDACT}, `catch_up_mb = 0`, {tls.title}": partial(run, tls, source="catch_up_mb = 0"),
            f"Debezium, MaskField, {tls.title}": partial(through_debezium, server, tls, options.rows),
        }
        results = take_turns(readers, options)
    report(results, options.rows)
    limit, encrypted, _, loopback, _, keyed, _, peer = map(median_seconds, results.values())
    targets.FILES_UNDER_TLS.record(encrypted / limit)
    targets.FILES.record(loopback / limit)
    targets.DEBEZIUM.record(peer / encrypted)
    targets.KEYED.record(keyed / encrypted)


def main(options: Options) -> None:
    if options.only in "routes":
        measure_routes(options)
    if options.only in "overhead":
        with throwaway_server() as server, backlog(server, "customers", options.rows):
            measure_overhead(server, options)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
