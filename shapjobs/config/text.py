"""Turns the text of a job file into plain mappings and lists.

YAML's own guesses turn the country `no` into False and the code `007` into 7. Here every scalar stays
text until the key or column that receives it gives it a type.
"""

import json
import os
import re
from typing import Any

import yaml

from shapjobs.errors import JobRefused

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000

# Braces end a value in YAML's one-line style, so ${VAR} is masked with private-use characters during parsing.
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_MASKED = re.compile("\ue000(\\w+)\ue001")


class Unquoted(str):
    """Marks a scalar that was written without quotes, and so may be meant as a number or a boolean."""


def parse(content: bytes, strict: bool = True) -> Any:
    """Parse a job file. Unless it is `strict`, a repeated key has its last value, and an unset variable is empty."""
    if len(content) > MAX_BYTES:
        raise JobRefused(f"a job file may have at most {MAX_BYTES:,} bytes.")
    try:
        text = _VARIABLE.sub("\ue000\\1\ue001", content.decode("utf-8-sig"))
        root = yaml.compose(text, yaml.SafeLoader)
    except UnicodeDecodeError:
        raise JobRefused("this is not UTF-8 text. Save the job file as UTF-8.") from None
    except RecursionError:
        raise JobRefused(f"a job may nest at most {MAX_DEPTH} levels deep.") from None
    except yaml.YAMLError as error:
        pasted = " The file has no-break spaces; make them plain ones." if "\xa0" in text else ""
        raise JobRefused(_syntax_message(error) + pasted) from None
    return None if root is None else _Builder(strict).build(root, depth=0)


def typed(value: Any) -> Any:
    """Give unquoted scalars JSON's types, for options that pass to another library."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Unquoted):
        if re.fullmatch(r"(?i)true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?", value):
            return json.loads(value.lower())
        return str(value)
    return value


def _syntax_message(error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return "this is not YAML text: it holds control characters."
    remedy = "Indent with spaces" if "'\\t'" in str(error.problem) else "Check the indentation and quotes"
    if "escape" in str(error.problem):
        remedy = "Put a path with backslashes in single quotes"
    return f"line {error.problem_mark.line + 1} is not valid YAML: {error.problem}. {remedy}."


def shown_key(key: str) -> str:
    """Return a key as a message may show it. With no space after its colon, a key runs on into a possible secret."""
    return re.split(r"[:=/\ue000]", key)[0]


class _Builder:
    """Builds values from YAML's nodes. It counts them, since aliases can make a small file endless."""

    def __init__(self, strict: bool) -> None:
        self.values = 0
        self._strict = strict

    def build(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise JobRefused(f"a job may nest {MAX_DEPTH} levels deep and hold {MAX_VALUES:,} values at most.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if node.tag.endswith(":null"):
            return None
        text = _MASKED.sub(self._variable, node.value)
        return text if getattr(node, "style", None) else Unquoted(text)

    def _variable(self, match: re.Match[str]) -> str:
        if self._strict and match[1] not in os.environ:
            raise JobRefused(f"the environment variable {match[1]} is not set.")
        return os.environ.get(match[1], "")

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        written: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise JobRefused(f"line {line}: a key must be a plain name.")
            if self._strict and key.value in written:
                raise JobRefused(f"line {line} repeats the key {shown_key(key.value)!r}. Keep one of them.")
            built = self.build(value, depth)
            if key.tag.endswith(":merge") and isinstance(built, dict):
                merged |= built
            else:
                written[key.value] = built
        return merged | written
