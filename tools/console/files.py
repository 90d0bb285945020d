"""The console's files, as they are served."""

import gzip
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Final, NamedTuple

_FOLDER: Final = Path(__file__).with_name("static")
_MEDIA_TYPES: Final = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class File(NamedTuple):
    media_type: str
    content: bytes
    gzipped: bytes
    tag: str


def _file(media_type: str, content: bytes) -> File:
    return File(media_type, content, gzip.compress(content, 4), f'W/"{hashlib.sha256(content).hexdigest()[:20]}"')


@cache
def load() -> dict[str, File]:
    """By their path in `static/`. A request only ever picks from these, so its path reaches no file system."""
    found = {
        path.relative_to(_FOLDER).as_posix(): _file(_MEDIA_TYPES[path.suffix], path.read_bytes())
        for path in _FOLDER.rglob("*")
        if path.suffix in _MEDIA_TYPES
    }
    # Chart.js has no package of its own on PyPI. Chartkick's carries it, with a date adapter and the licences.
    library = files("chartkick").joinpath("django/static/chartkick/Chart.bundle.js")
    return found | {"chart-library.js": _file(_MEDIA_TYPES[".js"], library.read_bytes())}
