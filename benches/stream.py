"""Times walmask, masking a backlog to files, beside a reader that discards it and beside Debezium."""

import re
import statistics
from functools import partial

import targets
from backlog import backlog, copied_slot, debezium, drain
from common import Measurement, Options, median_seconds, report, run_benchmark, take_turns
from outputs import KEYED, REDACTED, check_customers, files
from product import ADOPTED_SLOT, Walmask, scratch
from server import Server, throwaway_server

REDACT, MASKS = "walmask, `redact`", "walmask, `email`, `fpe`, `hash`"


def to_files(
    server: Server, options: Options, rules: str = "customers", masked: re.Pattern[bytes] = REDACTED
) -> Measurement:
    with copied_slot(server), scratch() as folder:
        cost = Walmask(options.binary, folder, server.url, rules=rules, source=ADOPTED_SLOT).catch_up()
        check_customers(files(folder), options.rows, masked)
    return cost


def through_debezium(server: Server, rows: int) -> Measurement:
    with scratch() as folder:
        cost = debezium(server, rows, folder / "events")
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


def main(options: Options) -> None:
    with throwaway_server() as server, backlog(server, "customers", options.rows):
        print(f"{options.heading(server)}\n\n{options.rows:,} inserts, 100 a transaction\n", flush=True)
        # Warms the page cache and compiles the plugin.
        to_files(server, options)
        readers = {
            "drain.py": partial(drain, server),
            REDACT: partial(to_files, server, options),
            MASKS: partial(to_files, server, options, "keyed", KEYED),
            "Debezium, MaskField": partial(through_debezium, server, options.rows),
        }
        results = take_turns(readers, options)
        report(results, options.rows)
        limit, redact, keyed, peer = map(median_seconds, results.values())
        targets.FILES.record(redact / limit)
        targets.DEBEZIUM.record(peer / redact)
        targets.KEYED.record(keyed / redact)
        measure_overhead(server, options)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
