"""Prints as JSON what PyArrow and DuckDB each find in Parquet files: the types, and the rows as text."""

import json
import sys
from typing import Any

import duckdb
import pyarrow.parquet


def text_of(value: pyarrow.Scalar) -> str | None:
    if not value.is_valid:
        return None
    try:
        return str(value.as_py())
    except (OverflowError, ValueError):
        # Python has no year before 1 or after 9999, so this is the count since 1970.
        return str(value.value)


def by_pyarrow(files: list[str]) -> dict[str, Any]:
    types, rows = {}, []
    for file in files:
        table = pyarrow.parquet.ParquetFile(file).read()
        table.validate(full=True)
        types.update({field.name: str(field.type) for field in table.schema})
        for cells in zip(*table.columns, strict=True):
            rows.append(dict(zip(table.column_names, map(text_of, cells), strict=True)))
    return {"types": types, "rows": rows}


def by_duckdb(files: list[str]) -> dict[str, Any]:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    database.execute("set TimeZone = 'UTC'")
    table = database.read_parquet(files, union_by_name=True)
    texts = table.select("columns(*)::varchar").fetchall()
    return {
        "types": dict(zip(table.columns, map(str, table.types), strict=True)),
        "rows": [dict(zip(table.columns, row, strict=True)) for row in texts],
    }


json.dump({"pyarrow": by_pyarrow(sys.argv[1:]), "duckdb": by_duckdb(sys.argv[1:])}, sys.stdout)
