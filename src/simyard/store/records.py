"""Stored JSON objects that carry a checksum, so that any damage is reported when they are read."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from simyard.errors import StoreError
from simyard.store import StorePath, check_format
from simyard.store.migrations import FORMAT, DocumentKind, migrate

CHECKSUM_KEY = "sha256"


def compute_checksum(content: object) -> str:
    """Return the SHA-256 of a JSON value. Whitespace in the stored file does not affect it."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def verify_checksum(file: StorePath, content: object, checksum: object) -> None:
    """Raise StoreError unless `checksum` is that of `content`, which was read from `file`."""
    if checksum != compute_checksum(content):
        raise StoreError(f"{file} is damaged: its contents do not match their checksum")


def describe_damage(file: StorePath, error: ValidationError) -> str:
    """Return a one-line message that names `file` and its first invalid field."""
    first_error = error.errors()[0]
    field = ".".join(map(str, first_error["loc"]))
    problem = first_error["msg"].removeprefix("Value error, ")
    return f"{file} is damaged: " + (f"{field!r:.100}: {problem}" if field else problem)


def write_record(file: StorePath, content: Mapping[str, Any]) -> None:
    """Write `content` atomically as a JSON object, with its checksum as the last key."""
    file.write_json({**content, CHECKSUM_KEY: compute_checksum(dict(content))})


def read_record[Model: BaseModel](
    file: StorePath,
    model: type[Model],
    newest_format: int | None = None,
    *,
    kind: DocumentKind | None = None,
) -> Model:
    """Read a JSON object as `model`, or raise a StoreError that names `file`.

    With `newest_format`, the object must have a "format" key no greater than that. With
    `kind` instead, it is migrated from its format to the current one. Files from before checksums
    have none, and are only validated. Unknown keys are refused, which also detects damage to the
    checksum's own key.
    """
    content = file.read_json()
    if not isinstance(content, dict):
        raise StoreError(f"{file} is damaged: it must hold a JSON object")
    version = content.get("format", 1 if kind == "score" else 0)  # format 1 scores have no key
    if kind or newest_format:
        check_format(file, version, newest_format or FORMAT)
    if CHECKSUM_KEY in content:
        checksum = content.pop(CHECKSUM_KEY)
        verify_checksum(file, content, checksum)
    if kind is not None:
        content = migrate(kind, content, version) | {"format": FORMAT}
    try:
        return model.model_validate(content, extra="forbid")
    except ValidationError as error:
        raise StoreError(describe_damage(file, error)) from None
