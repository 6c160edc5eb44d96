"""Prints docs/reference.md from the files' schemas. Run it with `make docs`."""

import json
from typing import Any

from retinue.config.schema import TeamConfig
from retinue.dialogue.simulation.plan import Plan
from retinue.experiments.schema import ExperimentFile

INTRODUCTION = """# Reference of keys

Every key of a [team](#team), an [experiment](#experiment) and a [simulation](#simulation),
drawn from their schemas. [The team file](team-file.md) explains how one is written.
"""
WORDS = {"string": "text", "boolean": "true or false", "object": "mapping", "array": "list"}


def type_in_words(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        options = (option for option in schema["anyOf"] if option.get("type") != "null")
        return " or ".join(dict.fromkeys(map(type_in_words, options)))
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if schema.get("items"):
        return f"list of {type_in_words(schema['items'])}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"mapping to {type_in_words(values)}"
    if schema.get("format") == "path":
        return "path"
    types = schema.get("type", "any")
    return " or ".join(WORDS.get(name, name) for name in ([types] if isinstance(types, str) else types))


def section(name: str, schema: dict[str, Any]) -> str:
    lines = [f"## {name}", "", *filter(None, [one_line(schema.get("description", ""))])]
    lines += [""] * bool(lines[-1]) + ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
    for key, field in schema["properties"].items():
        default = field.get("default")
        shown = "" if default in (None, "", [], {}) else f"`{json.dumps(default)}`"
        shown = "required" if key in schema.get("required", ()) else shown
        lines.append(
            f"| `{key}` | {type_in_words(field)} | {shown} | {one_line(field.get('description', ''))} |"
        )
    return "\n".join(lines) + "\n"


def one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    sections: dict[str, Any] = {}
    for title, file in (("Team", TeamConfig), ("Experiment", ExperimentFile), ("Simulation", Plan)):
        schema = file.model_json_schema()
        sections |= {title: schema} | schema["$defs"]
    print("\n".join([INTRODUCTION, *(section(name, schema) for name, schema in sections.items())]), end="")
