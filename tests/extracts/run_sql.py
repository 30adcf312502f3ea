"""Runs each line of input, a JSON string of SQL, in DuckDB or Spark, and answers with a line of JSON."""

import datetime
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

Rows = list[dict[str, Any]]


def duckdb_session() -> Callable[[str], Rows]:
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 2})
    database.execute("set TimeZone = 'Asia/Kolkata'")

    def run(sql: str) -> Rows:
        result = database.execute(sql)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    return run


def spark_session() -> Callable[[str], Rows]:
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    builder = SparkSession.builder.master("local[2]")
    for key, value in {
        "driver.bindAddress": "127.0.0.1",
        "driver.host": "127.0.0.1",
        "driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "ui.enabled": "false",
        "ui.showConsoleProgress": "false",
        "sql.shuffle.partitions": "2",
        # So that even small files are split.
        "sql.files.maxPartitionBytes": "64k",
        "sql.files.openCostInBytes": "1k",
    }.items():
        builder = builder.config(f"spark.{key}", value)
    spark = builder.getOrCreate()
    spark.sparkContext.setLogLevel("OFF")

    def run(sql: str) -> Rows:
        results = [spark.sql(statement) for statement in sql.split(";\n") if statement.strip()]
        return [row.asDict() for row in results[-1].collect()]

    return run


def as_json(value: object) -> str:
    if isinstance(value, bytes | bytearray):
        return value.hex()
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


# A zone other than UTC shows a value that wrongly depends on it.
os.environ["TZ"] = "Asia/Kolkata"
time.tzset()
session = {"duckdb": duckdb_session, "spark": spark_session}[sys.argv[1]]()
for line in sys.stdin:
    try:
        answer = json.dumps({"Ok": session(json.loads(line))}, default=as_json, allow_nan=False)
    except Exception as error:
        answer = json.dumps({"Err": str(error)[:3000]})
    print(answer, flush=True)
