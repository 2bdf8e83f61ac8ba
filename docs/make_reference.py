"""Generate messages.md, schemas/ and the key tables of configuration.md from the daemon's structs."""

import argparse
import inspect
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from gazed import messages
from gazed.attention.settings import DriverProfile
from gazed.daemon.config import Config, load_config
from gazed.daemon.handlers.preview import Preview
from gazed.daemon.loop import Daemon
from gazed.daemon.recorder import RecordingStatus
from gazed.daemon.systemd import SystemdNotifier
from gazed.head.model_download import fetch_models
from gazed.protocol import events
from gazed.rig import Rig
from gazed.simulator.scene import Truth

Schema = dict[str, Any]

DOCS_DIRECTORY = Path(__file__).parent
SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"
HEADER_FIELDS = [("schema", int), ("run", str), ("sequence", int)]
RESULT_TYPES = (
    messages.TrackerStatus,
    messages.CalibrationReport,
    events.Totals,
    events.ZonesReport,
    DriverProfile,
    Preview,
    RecordingStatus,
)
MESSAGES_INTRODUCTION = """# Message reference

`make reference` generates this page and the JSON Schemas from the daemon's structs. Do not edit them.
The [API](api.md) page describes the framing and each method's result.

| Schema | Describes |
|---|---|
| `schemas/TOPIC.json` | One message of that topic |
| [`schemas/control.json`](schemas/control.json) | A request. The result types are under `$defs` |

A published message has all of its fields, and later versions may add fields. A request may omit fields with a default.
"""
GENERATED_MARKER = "<!-- `make reference` generates the rest of this page from the settings structs. -->\n"
COMPUTED_DEFAULT_KEYS = ("state_dir", "publish", "control")  # required by Config, but load_config supplies them
LIMIT_FORMATS = {
    "minimum": "≥ {}",
    "exclusiveMinimum": "> {}",
    "maximum": "≤ {}",
    "exclusiveMaximum": "< {}",
    "maxLength": "≤ {} characters",
}
# A field's comment is either at the end of its line or on the lines directly above it.
FIELD_PATTERN = re.compile(r"((?:^    # .*\n)*)^    (\w+): (?:.*?  # (.+)|.*)$", re.MULTILINE)


def collect_message_types() -> tuple[dict[str, type], dict[str, type]]:
    """Start a daemon, and return the message type of each topic and the params type of each method."""
    fetch_models()
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        endpoint_overrides = {f"{name}.endpoint": f"ipc://{directory}/{name}" for name in ("publish", "control")}
        config = load_config(None, {"source": "simulator", "state_dir": directory, **endpoint_overrides})
        daemon = Daemon(config, SystemdNotifier(), stack)
        status_values = daemon.status_reporter.get_status()
    declared_types = {field.name: field.type for field in msgspec.structs.fields(messages.TrackerStatus)}
    observed_types = {key: Any if value is None else type(value) for key, value in status_values.items()}
    status_type = msgspec.defstruct("Status", HEADER_FIELDS + list((observed_types | declared_types).items()))
    truth_fields = [(field.name, field.type) for field in msgspec.structs.fields(Truth)]
    truth_type = msgspec.defstruct("Truth", HEADER_FIELDS + truth_fields)
    topic_types = {"gaze": messages.Sample, "status": status_type, **events.TOPICS, "truth": truth_type}
    return topic_types, {name: daemon.methods[name].params_type for name in sorted(daemon.methods)}


def build_definitions(root_types: list[type], is_published: bool) -> tuple[list[str], dict[str, Schema]]:
    """Return the names of `root_types` and the schemas of all types in them, with field comments as descriptions."""
    references, definitions = msgspec.json.schema_components(root_types, ref_template="#/$defs/{name}")
    for cls in set(iterate_classes(msgspec.inspect.multi_type_info(root_types))):
        definition = definitions[cls.__name__]
        definition.pop("description", None)
        if cls.__doc__ and not cls.__doc__.startswith(f"{cls.__name__}("):  # a dataclass's generated docstring
            definition["description"] = " ".join(cls.__doc__.split())
        field_schemas = definition["properties"]
        if issubclass(cls, msgspec.Struct) and (tag_field := cls.__struct_config__.tag_field):
            del field_schemas[tag_field]  # a command's tag is the request's method
            definition["required"].remove(tag_field)
        for name, comment in iterate_field_comments(cls):
            if name in field_schemas:
                field_schemas[name]["description"] = comment
        if is_published or "additionalProperties" not in definition:
            definition["required"] = list(field_schemas)
            for field_schema in field_schemas.values():
                field_schema.pop("default", None)
    return [get_reference_name(reference) for reference in references], definitions


def iterate_classes(type_info: object) -> Iterator[type]:
    """Yield every struct and dataclass in a `msgspec.inspect` type tree."""
    if isinstance(type_info, msgspec.inspect.StructType | msgspec.inspect.DataclassType):
        yield type_info.cls
    if isinstance(type_info, msgspec.Struct | tuple):
        for child_type in type_info if isinstance(type_info, tuple) else msgspec.structs.astuple(type_info):
            yield from iterate_classes(child_type)


def iterate_field_comments(cls: type) -> Iterator[tuple[str, str]]:
    for base_class in reversed(cls.__mro__):
        if base_class.__module__.startswith("gazed."):
            for leading_lines, name, trailing_comment in FIELD_PATTERN.findall(inspect.getsource(base_class)):
                if trailing_comment:
                    yield name, trailing_comment[0].upper() + trailing_comment[1:]
                elif leading_lines:
                    yield name, " ".join(leading_lines.replace("    # ", "").split()).removesuffix(".")


def get_reference_name(reference: Schema) -> str:
    return str(reference["$ref"].rpartition("/")[2])


def build_request_schema(params_names: dict[str, str], definitions: dict[str, Schema]) -> Schema:
    method_schemas = [
        {
            "properties": {"method": {"const": method}, "params": {"$ref": f"#/$defs/{name}"}},
            "required": ["params"] if definitions[name]["required"] else [],
        }
        for method, name in params_names.items()
    ]
    envelope_schema = {"type": "object", "properties": {"jsonrpc": {"const": "2.0"}}, "required": ["jsonrpc", "method"]}
    return {"$schema": SCHEMA_DIALECT, **envelope_schema, "oneOf": method_schemas, "$defs": definitions}


def format_type(schema: Schema) -> str:
    """Format the type and the limits of `schema` as Markdown."""
    if "$ref" in schema:
        name = get_reference_name(schema)
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return ", or ".join(sorted(map(format_type, schema["anyOf"]), key=lambda text: text == "null"))
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "prefixItems" in schema:
        item_types = [format_type(item_schema) for item_schema in schema["prefixItems"]]
        return f"{len(item_types)} of {item_types[0]}" if len(set(item_types)) == 1 else f"[{'; '.join(item_types)}]"
    if schema.get("items"):
        length_limit = f"up to {schema['maxItems']} of " if "maxItems" in schema else ""
        return f"list of {length_limit}{format_type(schema['items'])}"
    if schema.get("additionalProperties"):
        return f"{format_type(schema['additionalProperties'])} by name"
    limit_texts = [limit_format.format(schema[key]) for key, limit_format in LIMIT_FORMATS.items() if key in schema]
    return f"{schema.get('type', 'any')} {', '.join(limit_texts)}".strip()


def format_table(columns: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    header, *body_lines = (f"| {' | '.join(cells)} |" for cells in [columns, *rows])
    return "\n".join([header, "|---" * len(columns) + "|", *body_lines])


def format_section(title: str, *paragraphs: str | None) -> str:
    return "\n\n".join(filter(None, [f"### {title}", *paragraphs])) + "\n"


def format_message_section(title: str, definition: Schema, excluded_fields: tuple[str, ...] = ()) -> str:
    rows: list[tuple[str, ...]] = []
    for name, field_schema in definition["properties"].items():
        if name not in excluded_fields:
            default_text = f"Default: `{json.dumps(field_schema['default'])}`" if "default" in field_schema else None
            rows.append(
                (
                    f"`{name}`",
                    format_type(field_schema),
                    ". ".join(filter(None, [field_schema.get("description"), default_text])),
                )
            )
    table = format_table(("Field", "Type", "Notes"), rows) if rows else "No params."
    return format_section(title, definition.get("description"), table)


def generate_message_files() -> dict[str, str]:
    """Return the content of messages.md and of each schema, by relative path."""
    topic_types, params_types = collect_message_types()
    header_names = tuple(name for name, _ in HEADER_FIELDS)
    sections = [MESSAGES_INTRODUCTION, "## Topics\n\nEach message also has `schema`, `run` and `sequence`.\n"]
    schemas = {}
    shared_definitions: dict[str, Schema] = {}
    for topic, message_type in topic_types.items():
        [name], definitions = build_definitions([message_type], is_published=True)
        message = definitions.pop(name)
        schemas[topic] = {"$schema": SCHEMA_DIALECT, **message, "$defs": definitions}
        sections.append(format_message_section(f"Topic `{topic}`", message, header_names))
        shared_definitions |= definitions

    names, definitions = build_definitions([*params_types.values(), *RESULT_TYPES], is_published=False)
    params_names = dict(zip(params_types, names, strict=False))
    schemas["control"] = build_request_schema(params_names, definitions)
    sections.append("## Methods\n")
    for method, name in params_names.items():
        sections.append(format_message_section(f"Method `{method}`", definitions[name]))

    shared_definitions |= {name: schema for name, schema in definitions.items() if name not in params_names.values()}
    sections.append("## Types\n")
    sections += [format_message_section(name, shared_definitions[name]) for name in sorted(shared_definitions)]
    contents_by_path = {f"schemas/{name}.json": json.dumps(schema, indent=1) + "\n" for name, schema in schemas.items()}
    return {"messages.md": "\n".join(sections), **contents_by_path}


def remove_null_type(schema: Schema) -> Schema:
    """Return `schema` without its null variant, because TOML has no null value for an optional key."""
    variants = [variant for variant in schema.get("anyOf", [schema]) if variant.get("type") != "null"]
    return variants[0] if len(variants) == 1 else {"anyOf": variants}


def iterate_key_sections(
    title: str, key_prefix: str, class_name: str, definitions: dict[str, Schema], titles_by_class: dict[str, str]
) -> Iterator[str]:
    """Yield the section of one TOML table and then those of its subtables.

    `titles_by_class` collects the tables that are already documented, so that a struct's keys are listed once.
    """
    if class_name in titles_by_class:
        yield format_section(title, f"The same keys as {titles_by_class[class_name]}.")
        return
    titles_by_class[class_name] = title
    definition = definitions[class_name]
    rows: list[tuple[str, ...]] = []
    subtables = []
    for key, field_schema in definition["properties"].items():
        value_schema = remove_null_type(field_schema)
        table_schema = value_schema.get("items") or value_schema
        dotted_key = key_prefix + key
        is_required = key in definition["required"] and dotted_key not in COMPUTED_DEFAULT_KEYS
        if "$ref" in table_schema:
            is_array = "items" in value_schema
            subtable_title = f"`[[{dotted_key}]]`" if is_array else f"`[{dotted_key}]`"
            subtables.append((subtable_title, f"{dotted_key}.", get_reference_name(table_schema)))
            length_limit = f"up to {value_schema['maxItems']} " if "maxItems" in value_schema else ""
            type_text = f"list of {length_limit}tables" if is_array else "table"
        else:
            type_text = format_type(value_schema)
        default_value = field_schema.get("default")
        default_text = "required" if is_required else "" if default_value is None else f"`{json.dumps(default_value)}`"
        description = field_schema.get("description", "See below" if "$ref" in table_schema else "")
        if type_text != "table" or is_required or "description" in field_schema:
            rows.append((f"`{key}`", type_text, default_text, description))
    table = format_table(("Key", "Type and limits", "Default", "Description"), rows)
    yield format_section(title, definition.get("description"), table)
    for subtable in subtables:
        yield from iterate_key_sections(*subtable, definitions, titles_by_class)


def generate_configuration_page() -> str:
    """Return configuration.md, with the part after `GENERATED_MARKER` regenerated."""
    introduction = (DOCS_DIRECTORY / "configuration.md").read_text().partition(GENERATED_MARKER)[0]
    sections = [introduction + GENERATED_MARKER]
    for file_kind, root_type in (("Configuration", Config), ("Rig", Rig)):
        [name], definitions = build_definitions([root_type], is_published=False)
        sections.append(f"## {file_kind} keys\n")
        sections += iterate_key_sections("Top level", "", name, definitions, {})
    return "\n".join(sections)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, nargs="?", default=DOCS_DIRECTORY)
    output_directory = parser.parse_args().output_directory
    contents_by_path = {"configuration.md": generate_configuration_page(), **generate_message_files()}
    (output_directory / "schemas").mkdir(parents=True, exist_ok=True)
    for relative_path, file_content in contents_by_path.items():
        (output_directory / relative_path).write_text(file_content)


if __name__ == "__main__":
    main()
