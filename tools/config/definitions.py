"""The keys that name definitions to load at the start."""

from pathlib import Path
from typing import NamedTuple

from .source import Source
from .values import boolean, one_of


class Definitions(NamedTuple):
    path: Path
    skip_if_unchanged: bool


def read_definitions(source: Source) -> Definitions | None:
    keys = ("definitions.local.path", "load_definitions", "management.load_definitions")
    paths = [path for key in keys if (path := source.get(key, _path))]
    source.get("definitions.import_backend", one_of("local_filesystem", "local"))
    skip_if_unchanged = source.get("definitions.skip_if_unchanged", boolean)
    return Definitions(paths[0], bool(skip_if_unchanged)) if paths else None


def _path(text: str) -> Path:
    if not Path(text).exists():
        raise ValueError(f"there is no file or folder {text}")
    return Path(text)
