"""Writes schemas/policy.schema.json from the reader's declarations: `make docs`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from policy_engine.policy.parser.candidates import CANDIDATE
from policy_engine.policy.parser.conditions import OPERATORS
from policy_engine.policy.parser.file import DENY, FILE, FORMAT_VERSION, RULE
from policy_engine.policy.parser.scalars import INT32_MAX, Field
from policy_engine.policy.parser.session_settings import ATTRIBUTES, CONFIG_KEYS, ORT_SPELLINGS
from policy_engine.policy.parser.terms import ACCURACY, MEASURE, REQUIRE, TERMS
from policy_engine.types.plan import BUDGET_KEYS, Measure, Plan

PATH = Path(__file__).parent.parent / "schemas" / "policy.schema.json"
Schema = dict[str, Any]

_NUMBER = r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_DEFAULTS = Measure._field_defaults | Plan._field_defaults


def render() -> str:
    head = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$comment": "`make docs` writes this file from the reader's declarations.",
        "title": "ort-policy policy",
        "description": "What ONNX Runtime may try on which device. This schema is for editors; "
        "the loader also checks the names and types that plugins declare.",
    }
    return json.dumps(head | _map(FILE) | {"$defs": _types()}, indent=2) + "\n"


def _types() -> dict[str, Schema]:
    """The schema of each type that a Field may name."""
    logic = {
        "all": Field("matches", "Every one holds."),
        "any": Field("matches", "At least one holds."),
        "not": Field("match", "This does not hold. A comparison with a missing fact does not."),
    }
    no_tolerance = {"properties": {"atol": False, "rtol": False}}
    one_kind_of_bound = {"dependentSchemas": dict.fromkeys(BUDGET_KEYS, no_tolerance)}
    metrics = {"patternProperties": {"^(min|max)_(?!cosine$|agreement$|rank_correlation$)": _ref("number")}}
    own_bound = {"dependentRequired": {"transform": ["accuracy"], "model": ["accuracy"]}}
    return {
        "text": {"type": ["string", "number", "boolean"]},
        "path": _ref("text"),
        "bool": {"enum": [True, False, 0, 1, "0", "1", "true", "false", "on", "off", "yes", "no"]},
        "int": {"type": ["integer", "string"], "pattern": "^-?[0-9]+$"},
        "number": {"type": ["number", "string"], "pattern": _NUMBER + "$"},  # YAML 1.1 takes 1e-4 for text
        "duration": _quantity("([uU][sS]|[mM][sS]|[sS]|[mM]|[mM][iI][nN]|[hH])", "40ms", "2m"),
        "size": _quantity("([kKmMgGtT][iI]?)?[bB]", "512MiB", "2GB"),
        "share": _quantity("%", "25%"),
        "version": {"const": FORMAT_VERSION},
        "id": {"type": ["string", "number"], "minLength": 1},
        "name": {"type": "string"},
        "names": _list(_ref("name")),
        "some_names": _list(_ref("name"), 1),
        "includes": {"anyOf": [_ref("name"), _ref("names")]},
        "providers": {"anyOf": [{"const": "all"}, _ref("some_names")]},
        "bound": {"type": ["string", "number"]},
        "scalars": _list(_ref("text"), 1),
        "members": {"anyOf": [_ref("text"), _ref("scalars")]},
        "match": _map(logic, {"anyOf": [_ref("members"), _map(OPERATORS) | {"minProperties": 1}]}),
        "matches": _list(_ref("match"), 1),
        "candidates": _map({}, _map(CANDIDATE) | own_bound)
        | {"propertyNames": {"not": {"enum": ["auto", "all", "cpu"]}}},
        "options": _map({}, {"not": {"type": "null"}}),
        "session": _map(ATTRIBUTES),
        "config": _map(CONFIG_KEYS, _ref("text")),
        "accuracy": {"anyOf": [{"type": "boolean"}, _map(ACCURACY) | one_kind_of_bound | metrics]},
        "measure": {"anyOf": [{"type": "boolean"}, _map(MEASURE)]},
        "require": _map(REQUIRE),
        "defaults": _map(TERMS),
        "rules": _list(_map(RULE)),
        "denies": _list(_map(DENY)),
    }


def _map(fields: Mapping[str, Field], others: Schema | bool = False) -> Schema:
    properties = {key: _field(key, field) for key, field in fields.items()}
    required = [key for key, field in fields.items() if field.required]
    parts = {"type": "object", "required": required, "properties": properties}
    return {name: part for name, part in parts.items() if part} | {"additionalProperties": others}


def _field(key: str, field: Field) -> Schema:
    schema: Schema = {"description": field.doc} if field.doc else {}
    if field.type == "choice":
        aliases = [ort.upper() for ort, own in ORT_SPELLINGS.items() if own in field.choices]
        schema["enum"] = [*field.choices, *(aliases if key in ATTRIBUTES else ())]
        return schema | ({"default": _DEFAULTS[key]} if key in _DEFAULTS else {})
    if field.type in ("int", "number"):
        schema |= {"minimum": field.low} | ({"maximum": field.high} if field.high < INT32_MAX else {})
    return schema | _ref(field.type)


def _quantity(unit: str, *examples: str) -> Schema:
    return {"type": "string", "pattern": f"{_NUMBER} *{unit}$", "examples": examples}


def _list(item: Schema, least: int = 0) -> Schema:
    return {"type": "array", "items": item, "minItems": least}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


if __name__ == "__main__":
    PATH.write_text(render(), encoding="utf-8")
