"""Runs pgstream and Greenmask with the masking of workloads/customers.toml. JSON is YAML, which both read."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from backlog import script
from common import MARKER, PATIENCE_S, Measurement, environment, measure
from product import scratch
from replicas import FINISH
from server import DATABASE, BenchError, Host, Server

# Neither widens a column for a longer mask, as walmask does.
WIDEN = "alter table customers alter ssn type text"
HIDDEN = ("email", "ssn", "phone")
# Its default would leave the last batch waiting, and that wait would be most of a short run.
PGSTREAM_BATCH = {"timeout": 100}


def write_config(folder: Path, config: dict[str, object]) -> Path:
    (folder / "config.yaml").write_text(json.dumps(config))
    return folder / "config.yaml"


def pgstream_config(folder: Path, source: dict[str, object], target: dict[str, object]) -> Path:
    constant = {"name": "literal_string", "parameters": {"literal": MARKER}}
    table = {"schema": "public", "table": "customers", "column_transformers": dict.fromkeys(HIDDEN, constant)}
    modifiers = {"transformations": {"validation_mode": "relaxed", "table_transformers": [table]}}
    return write_config(
        folder, {"source": {"postgres": source}, "target": {"postgres": target}, "modifiers": modifiers}
    )


def programs_of(server: Server) -> dict[str, str]:
    return {"PATH": f"{server.programs}{os.pathsep}{os.environ['PATH']}"}


def pgstream_copy(host: Host, source: Server, target_url: str) -> Measurement:
    snapshot = {
        "mode": "full",
        "tables": ["public.customers"],
        "schema": {"pgdump_pgrestore": {"roles_snapshot_mode": "disabled", "no_privileges": True}},
    }
    with scratch() as folder:
        config = pgstream_config(
            folder,
            {"url": source.superuser_url(DATABASE), "mode": "snapshot", "snapshot": snapshot},
            {"url": target_url, "bulk_ingest": {"enabled": True}},
        )
        return measure(
            [*host.enter, "pgstream", "snapshot", "--config", config, "--log-level=warn"], programs_of(source)
        )[0]


def greenmask_copy(host: Host, source: Server, target_url: str) -> Measurement:
    """It can only dump to its storage and restore from there, so the clock covers both."""
    masks = [{"name": "Replace", "params": {"column": column, "value": MARKER}} for column in HIDDEN]
    quickest = {"jobs": os.cpu_count(), "pgzip": True}
    with scratch() as folder:
        config = {
            "common": {"pg_bin_path": str(source.programs), "tmp_dir": str(folder)},
            "storage": {"type": "directory", "directory": {"path": str(folder / "dumps")}},
            "dump": {
                "pg_dump_options": {
                    "dbname": source.superuser_url(DATABASE),
                    "no-publications": True,
                    "no-privileges": True,
                    **quickest,
                },
                "transformation": [{"schema": "public", "name": "customers", "transformers": masks}],
            },
            "restore": {"pg_restore_options": {"dbname": target_url, **quickest}},
        }
        (folder / "dumps").mkdir()
        command: list[str | Path] = [*host.enter, "greenmask", "--config", write_config(folder, dict(config))]
        dump, restore = (measure([*command, *verb], {})[0] for verb in (["dump"], ["restore", "latest"]))
    cpu_seconds = (dump.cpu_seconds or 0) + (restore.cpu_seconds or 0)
    return Measurement(
        dump.seconds + restore.seconds, cpu_seconds, max(dump.peak_mb or 0, restore.peak_mb or 0)
    )


@dataclass(frozen=True)
class Pgstream:
    host: Host
    title: str = "pgstream"
    database: str = "pgstream"
    masks: ClassVar[bool] = True

    def command(self, folder: Path, source: Server, target: Server, verb: str) -> list[str | Path]:
        config = pgstream_config(
            folder,
            {"url": source.superuser_url(DATABASE), "mode": "replication"},
            {"url": target.superuser_url(self.database), "batch": PGSTREAM_BATCH},
        )
        return [*self.host.enter, "pgstream", verb, "--config", config, "--log-level=warn"]

    def set_up(self, source: Server, target: Server) -> None:
        target.sql(f"{script('customers-schema')}; {WIDEN}; {FINISH}", self.database)
        with scratch() as folder:
            measure(self.command(folder, source, target, "init"), {})

    def apply(self, source: Server, target: Server, end: str) -> Measurement:
        """It never ends by itself, so the clock stops when the target has the last change."""
        with scratch() as folder, (folder / "log").open("w") as log, target.session(self.database) as query:
            command, started = self.command(folder, source, target, "run"), time.perf_counter()
            with subprocess.Popen(command, env=environment({}), stdout=log, stderr=log) as process:
                try:
                    while query(f"select count(*) from finish where at = '{end}'") == "0":
                        if process.poll() is not None or time.perf_counter() > started + PATIENCE_S:
                            raise BenchError(f"pgstream did not get there:\n{(folder / 'log').read_text()}")
                        time.sleep(0.02)
                    seconds = time.perf_counter() - started
                finally:
                    process.terminate()
        # It may not have confirmed its last batch, which the next run would then apply again.
        source.sql(
            f"""select pg_terminate_backend(active_pid, 60000) from pg_replication_slots
            where plugin = 'wal2json';
            select pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) from pg_replication_slots
            where plugin = 'wal2json' and database = '{DATABASE}'"""
        )
        return Measurement(seconds)

    def tear_down(self, source: Server, target: Server) -> None:
        with scratch() as folder:
            measure(self.command(folder, source, target, "destroy"), {})
