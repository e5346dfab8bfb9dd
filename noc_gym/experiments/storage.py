"""Stored files: written whole or not at all, and read back with their format version checked."""

import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from noc_gym.formats import require_format
from noc_gym.names import unknown

R = TypeVar("R", bound="Record")


class Record(BaseModel):
    """Typed data that refuses a misspelt field by naming the nearest one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, ser_json_inf_nan="constants")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, data: Any) -> Any:
        fields = cls.__pydantic_fields__
        if isinstance(data, dict) and not data.keys() <= fields.keys():
            raise unknown("field", next(name for name in data if name not in fields), fields)
        return data


class Document(Record):
    """A record with a file of its own, and so with a format version."""

    NEWEST: ClassVar[int] = 1
    format: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_table(path)
        require_format(path, data.get("format"), cls.NEWEST)
        return validated(cls, data, str(path))

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=2) + "\n")


def validated(record: type[R], data: dict[str, Any], source: str) -> R:
    """Return `data` as a `record`, or raise a one-line error about its first fault."""
    try:
        return record.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        reason = fault["msg"].removeprefix("Value error, ")
        raise ValueError(": ".join(filter(None, [source, field, reason]))) from None


def read_table(path: Path) -> dict[str, Any]:
    """Return the contents of a JSON or TOML file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        data = json.loads(text) if path.suffix == ".json" else tomllib.loads(text)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    if not isinstance(data, dict):
        raise ValueError(f"{path} must hold a table of named fields.")
    return data


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")
