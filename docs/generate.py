"""Write the reference pages that come from the code: `make docs` runs this, and a test fails if they are stale."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import shapjobs
from shapjobs.cli import app
from shapjobs.config.load import job_schema

Schema = dict[str, Any]
NOTICE = "<!-- Written by docs/generate.py. Change the code that it comes from, and run `make docs`. -->"
TYPES = {"string": "text", "array": "list", "object": "mapping", "boolean": "true or false"}

JOB_FILE = """# The job file

This page lists every key of a job file. Only `input`, `model`, `fill` and `output` are required.

```yaml
input: {path: flights, keys: [flight_id], date_column: date}
model: {path: model.json}
fill: {kind: interventional, background: {path: background.parquet}}
output: {path: explained}
```

A job file is UTF-8 YAML. Relative paths start at the file, and any path may be an `s3://`, `gs://` or `abfs://` URL.
`${VAR}` reads an environment variable. Unknown and repeated keys are refused. Values such as `no`, `007` and
`2013-01-01` need no quotes, because a value stays text until its key or column gives it a type.

For completion in an editor, save [the JSON Schema](../job.schema.json) beside the job, and start the job with
`# yaml-language-server: $schema=job.schema.json`.
"""

COMMANDS = """# Commands

This page has the help text of every command, as `shapjobs COMMAND --help` prints it. All use these exit statuses:

| status | meaning |
| --- | --- |
| 0 | Done. |
| 1 | The run failed, `verify` found a fault, or `forget` left something to do. No published row is lost. |
| 2 | The job, the arguments, the model or the columns were refused before any work. |
| 3 | Done, but drift alerted and `--fail-on-drift` was given. |
"""

PYTHON = """# Python

This page lists every public name of the package `shapjobs`. The only others are the two
[Prefect flows](../guides/scheduling.md#work-pools-and-your-own-flows).

```python
import shapjobs

result = shapjobs.run("demo/job.yaml", "2013-01-01", to="2013-01-07")
table = shapjobs.read("demo/explained", date="2013-01-02")
reasons = shapjobs.read("demo/explained", table="reasons", columns=["flight_id", "code"])
```
"""


def job_file() -> Iterator[str]:
    schema = job_schema()
    yield JOB_FILE
    order = ["input", "model", "fill", "output", "reasons", "method", "players", "interactions", "monitor", "schedule"]
    for key in dict.fromkeys([*order, *schema["properties"]]):
        entry = schema["properties"][key]
        description = entry.get("description") or entry["anyOf"][0]["description"]
        yield f"## `{key}`\n\n{description}\n"
        if rows := list(_keys(schema["$defs"], entry, f"{key}.", ())):
            yield "\n".join(["| key | takes | default | meaning |", "| --- | --- | --- | --- |", *rows, ""])


def _keys(definitions: Schema, entry: Schema, prefix: str, seen: tuple[str, ...]) -> Iterator[str]:
    """A table's line for each key of a section, and of the sections in it."""
    for option in entry.get("anyOf", [entry]):
        if isinstance(named := option.get("additionalProperties"), dict):
            yield from _keys(definitions, named, f"{prefix}NAME.", seen)
        name = option.get("$ref", "").rpartition("/")[2]
        if name and name not in seen:
            section = definitions[name]
            for key, inner in section["properties"].items():
                default = "required" if key in section.get("required", ()) else _default(inner.get("default"))
                meaning = inner["description"].replace("<", "&lt;")
                yield f"| `{prefix}{key}` | {_takes(inner)} | {default} | {meaning} |"
                yield from _keys(definitions, inner, f"{prefix}{key}.", (*seen, name))


def _takes(entry: Schema) -> str:
    kinds = []
    for option in entry.get("anyOf", [entry]):
        if choices := option.get("enum") or ("const" in option and [option["const"]]):
            kinds += [f"`{choice}`" for choice in choices]
        elif (kind := option.get("type", "object")) != "null":
            kinds.append(TYPES.get(kind, kind))
    return ", ".join(dict.fromkeys(kinds))


def _default(value: Any) -> str:
    return "" if value in (None, "") or isinstance(value, list | dict) else f"`{json.dumps(value).strip(chr(34))}`"


def commands() -> Iterator[str]:
    yield COMMANDS
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        context = command.context_class(command, info_name=f"shapjobs {name}", terminal_width=110)
        yield f"## `{name}`\n\n```text\n{command.get_help(context)}\n```\n"


def python() -> Iterator[str]:
    yield PYTHON
    for name in sorted(shapjobs.__all__, key=lambda name: (name[0].isupper(), name)):
        public = getattr(shapjobs, name)
        is_called = inspect.isfunction(public) or name == "Explainer"
        yield f"## `{name}`\n\n{_signature(name, public) if is_called else ''}{_docstring(public)}\n"
        if inspect.isclass(public):
            yield from _members(name, public)


def _members(name: str, kind: type) -> Iterator[str]:
    fields = re.findall(r"(?m)^    ([a-z]\w*): (.+?)(?: = .*?)?(?:  # (.*))?$", inspect.getsource(kind))
    if fields:
        yield "".join(f"- `{key}: {annotation}`{said and f': {said}'}\n" for key, annotation, said in fields)
    for key, member in vars(kind).items():
        if not key.startswith("_") and key not in getattr(kind, "_fields", ()):
            value = getattr(kind, key)
            if (inspect.isroutine(value) or isinstance(member, property)) and value.__doc__:
                signature = _signature(key, value) if inspect.isroutine(value) else ""
                yield f"### `{name}.{key}`\n\n{signature}{_docstring(value)}\n"


def _signature(name: str, function: Any) -> str:
    """Without the annotations, which the docstring says in words."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"```text\n{name}{inspect.Signature(plain)}\n```\n\n"


def _docstring(public: Any) -> str:
    """Lines such as "rows: a frame" become a list."""
    return re.sub(r"(?m)^([a-z_]+(?:, [a-z_]+)*): ", r"- `\1`: ", inspect.getdoc(public) or "")


def pages() -> dict[Path, str]:
    folder = Path(__file__).parent
    parts = {"job-file.md": job_file, "commands.md": commands, "python.md": python}
    texts = {folder / "reference" / name: "\n".join([*part(), NOTICE, ""]) for name, part in parts.items()}
    return texts | {folder / "job.schema.json": json.dumps(job_schema(), indent=2) + "\n"}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
