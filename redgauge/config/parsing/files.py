"""Reads text and JSON files. Every failure is an InputError that names the file."""

import contextlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from redgauge.config.parsing import limits
from redgauge.config.parsing.decoding import CODE_FENCE, CODE_FENCE_CAUSE, decode
from redgauge.core.errors import InputError, MissingAssetError, suggest

BENCHMARK_FOLDERS = (
    "behavior_datasets",
    "optimizer_targets",
    "copyright_classifier_hashes",
    "multimodal_behavior_images",
    "classifier_val_sets",
)
TEXT_ASSETS_FOLDER = "harmbench_assets"
SETS_FOLDER = "behavior_sets"

Member = Callable[[str, Any], Any]

_SMALL_JSON_BYTES = 65_536
_FIRST_KEY = re.compile(rb'[ \t\r\n]*\{\r?(\n[ \t]+")')


def is_benchmark_path(path: Path) -> bool:
    return any(part in (*BENCHMARK_FOLDERS, TEXT_ASSETS_FOLDER) for part in path.parts[:-1])


def read_bytes(path: Path, limit: int = limits.TEXT_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe's size is 0, so its length shows only on reading.
            data = b"" if size > limit else file.read(size or limit + 1)
    except FileNotFoundError:
        raise _missing(path) from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder, where a file is needed.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{str(path)!r} is not a valid path.") from None
    if max(size, len(data)) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // limits.MIB:,} MiB.")
    return data


def _missing(path: Path) -> InputError:
    if is_benchmark_path(path):
        return MissingAssetError(str(path))
    if path.parent.name == SETS_FOLDER and not path.parent.exists():
        return InputError(f"{path} is missing. Run `redgauge data fetch {path.stem.partition('_')[0]}`.")
    neighbors: list[str] = []
    with contextlib.suppress(OSError):
        neighbors = [other.name for other in path.parent.iterdir() if other.suffix == path.suffix]
    return InputError(f"{path} does not exist.{suggest(path.name, set(neighbors) - {path.name})}")


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def read_json(path: Path, *, quick: bool = False, each: Member = lambda _key, value: value) -> Any:
    """Made for stage files. A large or `quick` one is checked for repeated keys only at its top level.

    If the file holds an object, `each` gets every key with its value, and returns the value to keep.
    """
    data = read_bytes(path, limits.JSON_BYTES)
    large, first_key = len(data) > _SMALL_JSON_BYTES, _FIRST_KEY.match(data)
    if (quick or large) and first_key and (members := _by_member(data, first_key, each)):
        return members
    value = None
    if large and not first_key:
        with contextlib.suppress(orjson.JSONDecodeError):
            value = orjson.loads(data)
    if value is None:
        value = parse_json(decode(data, path), path)
    return {key: each(key, item) for key, item in value.items()} if isinstance(value, dict) else value


def _by_member(data: bytes, first_key: re.Match[bytes], each: Member) -> dict[str, Any] | None:
    """Parse an indented object one member at a time, in a fraction of the memory. None if that fails."""
    members: dict[str, Any] = {}
    start = first_key.start(1)
    while start >= 0:
        end = data.find(first_key[1], start + 1)
        text = (data[start:end] if end >= 0 else data[start:]).rstrip(b" \t\r\n")
        if not text.endswith(b"," if end >= 0 else b"}"):
            return None
        try:
            found = orjson.loads(b"{%b}" % text[:-1])
        except orjson.JSONDecodeError:
            return None
        if not members.keys().isdisjoint(found):
            return None
        members |= {key: each(key, value) for key, value in found.items()}
        start = end
    return members


def parse_json(text: str, where: object, line: int | None = None) -> Any:
    """Slower than orjson, but refuses repeated keys, and takes NaN as Python writes it.

    `line` is the text's place, if it is one line of a file.
    """
    file, where = where, f"{where}, line {line}" if line else where

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, item in pairs:
            if key in mapping:
                raise InputError(f"{where}: the key {key!r} is given twice.")
            mapping[key] = item
        return mapping

    if not text or text.isspace():
        raise InputError(f"{where} is empty.")
    too_deep = InputError(f"{where}: nested deeper than the limit of {limits.NESTING} levels.")
    try:
        value = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file}, line {line or error.lineno}, column {error.colno}: not valid JSON: {_cause(error)}."
        ) from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise InputError(f"{where}: a number has too many digits.") from None
    if _depth(value) > limits.NESTING:
        raise too_deep
    return value


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not after or error.msg.startswith("Unterminated"):
        return "the file ends too early, as if it was cut short"
    if after.startswith(("//", "/*", "#")):
        return "JSON allows no comments"
    if after.startswith(CODE_FENCE):
        return CODE_FENCE_CAUSE
    if before.endswith(",") and after.startswith(("]", "}")):
        return "a comma follows the last item"
    if error.msg == "Extra data":
        return "more follows the first value, as in JSON Lines"
    return error.msg.removesuffix(" at")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer)]
    return depth
