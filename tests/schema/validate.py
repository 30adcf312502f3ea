"""Reads a JSON Schema and a list of documents from standard input, and prints each document's faults."""

import json
import sys

from jsonschema import Draft7Validator


def main() -> None:
    schema, documents = json.load(sys.stdin)
    Draft7Validator.check_schema(schema)
    validator = Draft7Validator(schema)
    faults = [[f"{it.json_path}: {it.message}" for it in validator.iter_errors(each)] for each in documents]
    json.dump(faults, sys.stdout)


if __name__ == "__main__":
    main()
