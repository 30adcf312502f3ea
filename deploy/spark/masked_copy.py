"""Runs `walmask copy` as a Spark job: the driver leads, and each task is a shard.

    spark-submit masked_copy.py --config /etc/walmask/config.toml --shards 8

Every node needs walmask, the config and what it refers to, at the same paths. Only paths and flags pass
through Spark, so no secret does. The exit status is the leader's, since only the leader commits.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

from pyspark import SparkConf, SparkContext

# What the leader logs once shards can join it.
READY = "holding snapshot"
LINES_OF_A_FAILURE = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", type=Path, required=True, help="walmask's config, on every node")
    parser.add_argument("--shards", type=int, required=True, help="how many tasks share the rows")
    parser.add_argument("--walmask", default="walmask", help="the program, on every node")
    parser.add_argument("--wait", metavar="SECONDS", help="as for `walmask copy`")
    parser.add_argument("--full", action="store_true", help="as for `walmask copy`")
    parser.add_argument("--accept-change", action="store_true", help="as for `walmask copy`")
    return parser.parse_args()


def copy_command(arguments: argparse.Namespace) -> list[str]:
    """What the leader and the shards have in common. A task starts in another folder than the driver."""
    program = str(Path(arguments.walmask).absolute()) if os.sep in arguments.walmask else arguments.walmask
    command = [program, "copy", "--config", str(arguments.config.absolute())]
    command += ["--wait", arguments.wait] if arguments.wait else []
    command += ["--full"] if arguments.full else []
    command += ["--accept-change"] if arguments.accept_change else []
    return command


def run_shard(command: list[str], shard: str) -> None:
    """A task. It is safe to repeat: the leader takes each shard's rows once."""
    last_lines: deque[str] = deque(maxlen=LINES_OF_A_FAILURE)
    with subprocess.Popen(
        [*command, "--shard", shard],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr, flush=True)
            last_lines.append(line)
    if process.returncode != 0:
        raise RuntimeError(f"shard {shard} ended with status {process.returncode}:\n{''.join(last_lines)}")


def run_shards(spark: SparkContext, command: list[str], shards: int, leader: subprocess.Popen[str]) -> None:
    try:
        spark.parallelize(range(shards), shards).foreach(lambda it: run_shard(command, f"{it}/{shards}"))
    except Exception as error:
        if leader.poll() is None:
            print(f"The Spark job failed, so the leader is stopped: {error}", file=sys.stderr, flush=True)
            leader.terminate()


def lead(spark: SparkContext, command: list[str], shards: int) -> int:
    """Returns as soon as the leader ends, since tasks can do nothing without it."""
    # At a quieter level it would not say that it is ready.
    level = os.environ.get("RUST_LOG", "").lower()
    with subprocess.Popen(
        [*command, "--shards", str(shards)],
        env={**os.environ, "RUST_LOG": level if level in ("debug", "trace") else "info"},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as leader:
        job = threading.Thread(target=run_shards, args=(spark, command, shards, leader), daemon=True)
        try:
            for line in leader.stderr or ():
                print(line, end="", file=sys.stderr, flush=True)
                if READY in line and job.ident is None:
                    job.start()
            status = leader.wait()
        finally:
            # Its snapshot holds back vacuum, so it must not outlive an interrupted driver.
            leader.terminate()
            sys.stderr.writelines(leader.stderr or ())
    return status if status >= 0 else 128 - status


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A speculative twin would read a shard's rows twice, and send them twice to Kafka.
    settings = SparkConf().setIfMissing("spark.app.name", "walmask copy").set("spark.speculation", "false")
    with SparkContext(conf=settings) as spark:
        return lead(spark, copy_command(arguments), arguments.shards)


if __name__ == "__main__":
    sys.exit(main())
