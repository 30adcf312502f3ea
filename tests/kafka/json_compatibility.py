"""Backward compatibility of JSON Schemas, by Confluent's rules for the keywords that walmask uses.

Confluent's own checker for this format is in no public package registry.
"""

import json

import jsonschema


def judge(text, earlier, level):
    new = json.loads(text)
    try:
        jsonschema.Draft7Validator.check_schema(new)
    except jsonschema.SchemaError as failure:
        raise ValueError(failure.message) from failure
    earlier = earlier if level.endswith("TRANSITIVE") else earlier[-1:]
    return [conflict for old in earlier for conflict in conflicts(json.loads(old), new, "#")]


def conflicts(old, new, path):
    if "oneOf" in old or "oneOf" in new:
        before, after = old.get("oneOf", [old]), new.get("oneOf", [new])
        if len(before) > len(after):
            return [f"SUM_TYPE_NARROWED at {path}"]
        is_kept = all(any(not conflicts(branch, choice, path) for choice in after) for branch in before)
        return [] if is_kept else [f"COMBINED_TYPE_SUBSCHEMAS_CHANGED at {path}"]
    if old.get("type") != new.get("type") and (old.get("type"), new.get("type")) != ("integer", "number"):
        return [f"TYPE_CHANGED at {path}"]
    if "items" in old:
        return conflicts(old["items"], new["items"], f"{path}/items")

    before, after = old.get("properties", {}), new.get("properties", {})
    was_open, is_open = (schema.get("additionalProperties", True) for schema in (old, new))
    faults = {
        "ADDITIONAL_PROPERTIES_REMOVED": was_open and not is_open,
        "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL": was_open and after.keys() - before.keys(),
        "PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL": not is_open and before.keys() - after.keys(),
    }
    found = [f"{fault} at {path}" for fault, applies in faults.items() if applies]
    for name in sorted(before.keys() & after.keys()):
        found += conflicts(before[name], after[name], f"{path}/properties/{name}")
    return found
