"""Times decoding a backlog through SQL in bounded steps, with no masking and no sink, beside walmask."""

import subprocess
import time
from functools import partial

from backlog import backlog, copied_slot
from common import Measurement, Options, environment, report, run_benchmark, take_turns
from server import Server, throwaway_server
from stream import to_files

# The server gathers a call's whole result before it sends any, on disk beyond work_mem.
STEPS = (50_000, 250_000)
DECODE = """copy (select data from pg_logical_slot_get_binary_changes(
  'measured', null, {step}, 'proto_version', '1', 'publication_names', 'bench')) to stdout (format binary);
"""


def decode(server: Server, rows: int, step: int) -> Measurement:
    """Each call confirms what it gives, so a product would need a second slot for this, or decode twice."""
    # Each 100 rows come with a begin and a commit.
    statements = DECODE.format(step=step) * (rows * 102 // 100 // step + 1)
    command = [str(server.programs / "psql"), "-Xq", "--set=ON_ERROR_STOP=1", server.url]
    with copied_slot(server):
        started = time.perf_counter()
        subprocess.run(
            command, input=statements.encode(), stdout=subprocess.DEVNULL, env=environment({}), check=True
        )
        return Measurement(time.perf_counter() - started)


def main(options: Options) -> None:
    rows = options.rows
    with throwaway_server() as server, backlog(server, "customers", rows):
        print(f"{options.heading(server)}\n\n{rows:,} inserts, 100 a transaction\n", flush=True)
        to_files(server, options)
        readers = {"walmask to files": partial(to_files, server, options)}
        readers |= {
            f"SQL, {step:,} a step": partial(decode, server, rows, step) for step in (*STEPS, rows * 2)
        }
        report(take_turns(readers, options), rows)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
