"""Times walmask beside pgstream and Greenmask, where they are on the PATH, across veth and under TLS.

pgstream's stream also needs the wal2json plugin in the server.
"""

import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial

import targets
from backlog import load, published
from common import Measurement, Options, environment, median_seconds, report, run_benchmark, take_turns
from network import Network, network
from outputs import checksum
from peer_tools import WIDEN, Pgstream, greenmask_copy, pgstream_copy
from product import Walmask, scratch, to_postgres
from replicas import Sidecar, contest, worst_ratio
from server import DATABASE, BenchError, Host, Server, throwaway_server
from snapshot import empty_database

OWN, PIPE = "walmask `copy`", "`pg_dump` into `pg_restore`, unmasked"


def dump_pipe(host: Host, source: Server, target_url: str) -> Measurement:
    dump = [
        *host.enter,
        str(source.programs / "pg_dump"),
        "--format=custom",
        "--compress=0",
        "--table=customers",
    ]
    restore = [*host.enter, str(source.programs / "pg_restore"), "--no-privileges", "--dbname", target_url]
    source_url, started = source.superuser_url(DATABASE), time.perf_counter()
    with subprocess.Popen([*dump, source_url], stdout=subprocess.PIPE, env=environment({})) as dumping:
        if subprocess.run(restore, stdin=dumping.stdout, env=environment({})).returncode != 0:
            raise BenchError("pg_restore failed")
    return Measurement(time.perf_counter() - started)


def copies(hosts: Network, source: Server, target: Server, options: Options) -> None:
    def own(target_url: str) -> Measurement:
        with scratch() as folder:
            sink = to_postgres(target_url)
            return Walmask(options.binary, folder, hosts.tls.url(source), sink, host=hosts.readers).copy()

    def checked(copy: Callable[[str], Measurement], expected: str) -> Measurement:
        with empty_database(target, expected) as url:
            return copy(url)

    peers = {
        title: (goal, partial(copy, hosts.readers, source))
        for title, goal, copy in (
            ("pgstream", targets.PGSTREAM_COPY, pgstream_copy),
            ("Greenmask", targets.GREENMASK_COPY, greenmask_copy),
        )
        if is_installed(title)
    }
    with published(source):
        source.sql(WIDEN)
        load(source, "customers", options.rows)
        raw, masked = (source.sql(checksum(masked)) for masked in (False, True))
        readers = {
            OWN: partial(checked, own, masked),
            PIPE: partial(checked, partial(dump_pipe, hosts.readers, source), raw),
        } | {title: partial(checked, copy, masked) for title, (_, copy) in peers.items()}
        # Warms the page cache and compiles the plugin.
        readers[OWN]()
        results = take_turns(readers, options)
    print(f"\nA copy of {options.rows:,} rows\n")
    report(results, options.rows)
    for title, (goal, _) in peers.items():
        goal.record(median_seconds(results[title]) / median_seconds(results[OWN]))


def is_installed(title: str) -> bool:
    if not (found := shutil.which(title.lower())):
        print(f"{title} is not on the PATH, and is left out.")
    return found is not None


def main(options: Options) -> None:
    with (
        network() as hosts,
        throwaway_server(hosts.servers) as source,
        throwaway_server(hosts.servers) as target,
    ):
        print(options.heading(source), flush=True)
        if options.only in "copy":
            copies(hosts, source, target, options)
        if options.only in "stream" and is_installed("pgstream"):
            peer, own = (
                Pgstream(hosts.readers),
                Sidecar(options.binary, hosts.tls.url(source), host=hosts.readers),
            )
            targets.PGSTREAM.record(worst_ratio(contest(source, target, [own, peer], options), peer, own))


if __name__ == "__main__":
    run_benchmark(main, __doc__)
