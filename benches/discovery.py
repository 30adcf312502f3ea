"""Scores `init`, with no rows, against the labels that Rails applications give their own columns.

Each checkout has db/schema.rb, and either config/anonymizer.yml or dfe-analytics's config/analytics*.yml.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import rails_schema
from common import BUILD
from server import BenchError, Server, throwaway_server

Column = tuple[str, str]
PARTIAL_MASKS = ("scrub", "regex")


@dataclass(frozen=True)
class Score:
    personal: set[Column]
    harmless: set[Column]
    let_out: set[Column]
    """Of all columns, those that are kept or only scrubbed."""
    hidden: set[Column]
    """Of all columns, those that are masked or omitted. A scrubbed one is in both sets."""

    def counts(self) -> tuple[int, int, int, int]:
        missed, lost = self.personal & self.let_out, self.harmless & self.hidden
        return len(missed), len(self.personal), len(lost), len(self.harmless)


def listed(path: Path, under: str | None = None) -> set[Column]:
    """The columns in a YAML file of lists, each below its table's name, or below the key `under`."""
    columns, table, key = set(), "", ""
    for line in path.read_text().splitlines() if path.exists() else []:
        if found := re.match(r" *- table_name: (\w+)", line):
            table = found[1]
        elif found := re.match(r" *:?(\w+):", line):
            key = found[1]
        elif (found := re.match(r" *- [:\"']?(\w+)", line)) and under in (None, key):
            columns.add((table if under else key, found[1]))
    return columns


def labels(config: Path) -> tuple[set[Column], set[Column]]:
    """The personal columns and the harmless ones. A blocklist gives no reason, so it labels nothing."""
    anonymizer = config / "anonymizer.yml"
    personal = listed(anonymizer, "anonymized_column_names")
    personal |= listed(config / "analytics_hidden_pii.yml") | listed(config / "analytics_pii.yml")
    harmless = listed(anonymizer, "non_anonymized_column_names") | listed(config / "analytics.yml")
    if not personal:
        raise BenchError(f"{config} labels no column as personal")
    return personal, harmless - personal


def is_surrogate_key(column: str, sql_type: str) -> bool:
    return (column == "id" or column.endswith("_id")) and bool(
        re.match("uuid|bigint|integer|.*serial", sql_type)
    )


def score(server: Server, binary: Path, checkout: Path) -> Score:
    schema = rails_schema.read((checkout / "db" / "schema.rb").read_text())
    server.sql("drop database if exists scored; create database scored")
    server.sql(";\n".join(["begin", *schema.statements, "commit"]), "scored")
    url = server.superuser_url("scored")
    proposal = subprocess.run([binary, "init", "--url", url], capture_output=True, text=True)
    if proposal.returncode != 0:
        raise BenchError(f"init failed: {proposal.stderr}")
    kept: set[Column] = set()
    scrubbed: set[Column] = set()
    for rule in tomllib.loads(proposal.stdout)["rules"]:
        table = rule["tables"][0].removeprefix("public.").strip('"')
        kept |= {(table, column.strip('"')) for column in rule.get("keep", [])}
        masks = [mask for mask in rule.get("mask", []) if mask.get("with") in PARTIAL_MASKS]
        scrubbed |= {(table, mask["columns"][0].strip('"')) for mask in masks}
    columns = set(schema.types)
    keys = {column for column, sql_type in schema.types.items() if is_surrogate_key(column[1], sql_type)}
    personal, harmless = labels(checkout / "config")
    return Score((personal & columns) - keys, harmless & columns, kept | scrubbed, columns - kept)


def print_row(title: str, counts: Iterable[int]) -> None:
    missed, personal, lost, harmless = counts
    shares = (
        f"{part} of {whole} ({part / max(whole, 1):.1%})"
        for part, whole in ((missed, personal), (lost, harmless))
    )
    print(f"| {title} | {' | '.join(shares)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", type=Path, nargs="+")
    parser.add_argument("--binary", type=Path, default=BUILD / "release" / "walmask")
    parser.add_argument("--list", action="store_true", help="also name each misjudged column")
    arguments = parser.parse_args()
    print("| Application | Personal, kept or only scrubbed | Harmless, hidden |\n|---|---|---|")
    scores = []
    with throwaway_server(fsync="off") as server:
        for checkout in arguments.checkouts:
            scores.append(score(server, arguments.binary.resolve(), checkout))
            print_row(checkout.resolve().name, scores[-1].counts())
    print_row("All", map(sum, zip(*(result.counts() for result in scores), strict=True)))
    for result in scores if arguments.list else []:
        for verb, columns in (
            ("kept", result.personal & result.let_out),
            ("hidden", result.harmless & result.hidden),
        ):
            print(*(f"{verb} {table}.{column}" for table, column in sorted(columns)), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")
