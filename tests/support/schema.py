"""Holds answers to the published schema, closed so that a key which it lacks fails too."""

import functools
import json

from gpu_advisor.schema import schema_text


@functools.cache
def _closed():
    whole = json.loads(schema_text())
    for definition in whole["$defs"].values():
        if "properties" in definition:
            definition.setdefault("additionalProperties", False)
    return whole


def conforming(name, text):
    """Returns the parsed answer."""
    import jsonschema  # most tests need none

    schema = _closed() | {"anyOf": [{"$ref": f"#/$defs/{name}"}]}
    if error := jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(json.loads(text))):
        raise AssertionError(f"advisor/schema.py does not describe {name}'s {error.json_path}: {error.message[:500]}")
    return json.loads(text)
