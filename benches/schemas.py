"""Times `init` and `check` on a schema of 200 tables, and on one ten times as large."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from common import Options, measure, run_benchmark
from server import DATABASE, BenchError, Server, throwaway_server

SIZES = (200, 2_000)
COLUMNS = 15
GROW = r"""
select format($$
  create table t%1$s as
  select n id, n parent_id, 'Ada Marsh' full_name, 'user' || n || '@example.test' email,
         '+1 555 010 ' || 1000 + n phone,
         date '1980-01-01' + n born, 'open' status, n * 1.5 total, n quantity, now() created_at, true active,
         'Please call back about order ' || n notes, jsonb_build_object('plan', 'free', 'seats', n) settings,
         'SKU-' || n sku, md5(n::text) password_hash
  from generate_series(1, 300) n;
  alter table t%1$s add primary key (id), add foreign key (parent_id) references t%2$s
$$, number, greatest(number - 1, 1))
from generate_series(:first, :last) number \gexec
"""


def time_commands(server: Server, binary: Path, config: Path) -> tuple[float, float]:
    """`check` must pass on what `init` wrote, or the benchmark fails."""
    url = server.superuser_url(DATABASE)
    started = time.perf_counter()
    proposal = subprocess.run([binary, "init", "--url", url], capture_output=True, text=True)
    init_seconds = time.perf_counter() - started
    if proposal.returncode != 0:
        raise BenchError(f"init failed: {proposal.stderr}")
    config.write_text(proposal.stdout)
    check, _ = measure([binary, "check", "--config", config], {"SOURCE_URL": url, "WALMASK_KEY": "k" * 32})
    return init_seconds, check.seconds


def main(options: Options) -> None:
    with throwaway_server() as server, tempfile.TemporaryDirectory() as folder:
        print(f"{options.heading(server)}\n\n| Tables | Columns | init s | check s |\n|---|---|---|---|")
        for before, tables in zip((0, *SIZES), SIZES, strict=False):
            server.sql(f"set synchronous_commit = off; {GROW} analyze", first=before + 1, last=tables)
            config = Path(folder) / "config.toml"
            runs = [time_commands(server, options.binary, config) for _ in range(options.runs)]
            init, check = (statistics.median(seconds) for seconds in zip(*runs, strict=True))
            print(f"| {tables:,} | {tables * COLUMNS:,} | {init:.2f} | {check:.2f} |", flush=True)


if __name__ == "__main__":
    run_benchmark(main, __doc__)
