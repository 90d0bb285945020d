"""The console's files, as they are served."""

import gzip
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Final, NamedTuple

PAGE: Final = "index.html"
_FOLDER: Final = Path(__file__).with_name("static")
_MEDIA_TYPES: Final = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class File(NamedTuple):
    media_type: str
    content: bytes
    gzipped: bytes


class Files(NamedTuple):
    version: str
    """A digest of them all. The page puts it in their paths, so a browser may keep them for good."""
    by_name: dict[str, File]
    """By their path in `static/`. A request only ever picks from these, so its path reaches no file system."""


@cache
def load() -> Files:
    paths = sorted(path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA_TYPES)
    found = {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}
    # Chart.js has no Python package of its own. Chartkick's carries it, with a date adapter and the licences.
    found["chart-library.js"] = files("chartkick").joinpath("django/static/chartkick/Chart.bundle.js").read_bytes()
    version = hashlib.sha256(b"".join(found.values())).hexdigest()[:12]
    found[PAGE] = found[PAGE].replace(b"VERSION", version.encode())
    by_name = {
        name: File(_MEDIA_TYPES[Path(name).suffix], content, gzip.compress(content, 4))
        for name, content in found.items()
    }
    return Files(version, by_name)
