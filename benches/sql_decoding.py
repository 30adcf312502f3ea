"""Times decoding a backlog through SQL in bounded steps, with no masking and no sink, beside walmask."""

import subprocess
import time
from functools import partial

from backlog import backlog, copied_slot
from common import Measurement, Options, environment, report, run_benchmark, take_turns
from outputs import RAW_DOMAIN, pieces
from product import scratch
from server import BenchError, Server, throwaway_server
from stream import to_files

# The server gathers a call's whole result before it sends any, on disk beyond work_mem.
STEPS = (50_000, 250_000)
# A call confirms what it gives before any sink holds it, so it reads a copy of the slot.
BEGIN = "select from pg_copy_logical_replication_slot('measured', 'ahead', true);"
STEP = """copy (select data from pg_logical_slot_get_binary_changes(
  'ahead', null, {changes}, 'proto_version', '1', 'publication_names', 'bench')) to stdout (format binary);
select from pg_replication_slots slot, pg_replication_slot_advance('measured', confirmed_flush_lsn)
where slot.slot_name = 'ahead';
"""


def decode(server: Server, rows: int, changes: int) -> Measurement:
    # Each 100 rows come with a begin and a commit.
    statements = BEGIN + STEP.format(changes=changes) * (rows * 102 // 100 // changes + 1)
    command = [str(server.programs / "psql"), "-XAtq", "--set=ON_ERROR_STOP=1", server.url]
    with copied_slot(server), scratch() as folder:
        with (folder / "changes").open("wb") as output:
            started = time.perf_counter()
            subprocess.run(command, input=statements.encode(), stdout=output, env=environment({}), check=True)
            seconds = time.perf_counter() - started
        if sum(piece.count(RAW_DOMAIN) for piece in pieces([folder / "changes"])) != rows:
            raise BenchError("SQL did not give every row once")
    return Measurement(seconds)


def main(options: Options) -> None:
    rows = options.rows
    with throwaway_server() as server, backlog(server, "customers", rows):
        print(f"{options.heading(server)}\n\n{rows:,} inserts, 100 a transaction\n", flush=True)
        to_files(server, options)
        readers = {"walmask to files": partial(to_files, server, options)}
        readers |= {f"SQL, {changes:,} a step": partial(decode, server, rows, changes) for changes in STEPS}
        report(take_turns(readers, options), rows)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
