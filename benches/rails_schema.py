"""Turns a Rails db/schema.rb into SQL: tables, enums, literal defaults, plain indexes and foreign keys."""

import json
import re
from dataclasses import dataclass, field

from server import BenchError

# PostGIS's types become `point`, so that any server will do.
TYPES = {
    "string": "varchar",
    "datetime": "timestamp",
    "decimal": "numeric",
    "float": "float8",
    "binary": "bytea",
    "geography": "point",
    "geometry": "point",
}
STRING = r'"(?:[^"\\]|\\.)*"'


@dataclass
class Schema:
    statements: list[str] = field(default_factory=lambda: ["create extension citext"])
    types: dict[tuple[str, str], str] = field(default_factory=dict)
    """By table and column. Generated columns are left out, as they never leave."""

    def add_column(self, table: str, column: str, sql_type: str, constraints: str = "") -> None:
        self.types[table, column] = sql_type
        self.statements.append(f"alter table {name(table)} add {name(column)} {sql_type} {constraints}")


def name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def strings(ruby: str) -> list[str]:
    return [json.loads(found) for found in re.findall(STRING, ruby)]


def option(line: str, key: str) -> str | None:
    """The value of `key:`, if it is a string, a symbol, a number or a boolean."""
    found = re.search(rf"\b{key}: (?:({STRING})|:?([-\w.]+))(?:,| do|$)", line)
    return found and (found[2] or found[1][1:-1])


def read(ruby: str) -> Schema:
    schema = Schema()
    for enum, labels in re.findall(r'create_enum [:"](\w+)"?, \[(.*?)\]', ruby, re.DOTALL):
        labels = ", ".join(map(literal, strings(labels)))
        schema.statements.append(f"create type {name(enum)} as enum ({labels})")
    tables = re.findall(r'create_table "(\w+)"(.*?)\n(.*?)^ *end$', ruby, re.DOTALL | re.MULTILINE)
    if not tables:
        raise BenchError("the schema has no `create_table`")
    for table, head, body in tables:
        read_table(schema, table, head, body)
    for table, target, rest in re.findall(r'add_foreign_key "(\w+)", "(\w+)"(.*)', ruby):
        singulars = (target[:-1], target[:-2], f"{target[:-3]}y", target)
        columns = [option(rest, "column") or f"{singular}_id" for singular in singulars]
        for column in [column for column in columns if (table, column) in schema.types][:1]:
            key = f"{name(target)} ({name(option(rest, 'primary_key') or 'id')})"
            schema.statements.append(
                f"alter table {name(table)} add foreign key ({name(column)}) references {key}"
            )
    return schema


def read_table(schema: Schema, table: str, head: str, body: str) -> None:
    schema.statements.append(f"create table {name(table)} ()")
    key_type = option(head, "id") or "bigserial"
    if key_type == "false" or "primary_key: [" in head:
        schema.statements.append(f"alter table {name(table)} replica identity full")
    else:
        generator = "default gen_random_uuid()" if key_type == "uuid" else ""
        key = option(head, "primary_key") or "id"
        schema.add_column(table, key, TYPES.get(key_type, key_type), f"primary key {generator}")
    for kind, column, rest in re.findall(r't\.(\w+) "(\w+)"(.*)', body):
        if kind in ("index", "virtual") or kind.endswith("_constraint"):
            continue
        sql_type = name(option(rest, "enum_type") or "") if kind == "enum" else TYPES.get(kind, kind)
        if kind == "string" and (limit := option(rest, "limit")):
            sql_type += f"({limit})"
        default = option(rest, "default")
        constraints = "" if default is None else f"default {literal(default)}"
        constraints += " not null" if option(rest, "null") == "false" else ""
        schema.add_column(table, column, sql_type + ("[]" if option(rest, "array") else ""), constraints)
    for listed, rest in re.findall(r"t\.index \[(.*?)\](.*)", body):
        columns = strings(listed)
        if not option(rest, "using") and all((table, column) in schema.types for column in columns):
            unique = "unique" if option(rest, "unique") else ""
            schema.statements.append(
                f"create {unique} index on {name(table)} ({', '.join(map(name, columns))})"
            )
