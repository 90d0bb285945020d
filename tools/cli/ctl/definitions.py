"""Verbs that move definitions between a file on this machine and the broker."""

import json
import os
import sys
import tempfile
from pathlib import Path

import click

from ..manners import tell
from .verb import Run, Verbs

verbs = Verbs()


def _path(run: Run) -> list[str]:
    return ["definitions"] if run.options["vhost"] is None else ["definitions", run.vhost]


@verbs("[-p VHOST] [--format json] FILE|-")
def export_definitions(run: Run, file: str) -> None:
    """Write the definitions, or with -p those of one virtual host. The file is private to its owner."""
    exported = run.admin.get(*_path(run))
    data = json.dumps(exported, indent=2, ensure_ascii=False).encode() + b"\n"
    if file == "-":
        sys.stdout.buffer.write(data)
    else:
        run.say(f'Exporting definitions in JSON to a file at "{file}" ...')
        _write_privately(Path(file), data)
    for notice in exported.get("tailrace_notices", ()):
        tell(f"Notice: {notice}")


@verbs("[-p VHOST] [--format json] [FILE|-]")
def import_definitions(run: Run, file: str = "-") -> None:
    """Add the definitions in a file, all or none. With -p, they go into that virtual host."""
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    source = "standard input" if file == "-" else f'a file at "{file}"'
    run.say(f"Importing definitions in JSON from {source} ...")
    reply = run.admin.request("POST", *_path(run), content=data, params={"notices": True})
    for notice in reply.json()["notices"] if reply.content else ():
        tell(f"Notice: {notice}")


def _write_privately(path: Path, data: bytes) -> None:
    """A file that is there is replaced only by a whole one."""
    if path.exists() and not path.is_file():  # A pipe or a device; a folder fails here.
        path.write_bytes(data)
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise click.ClickException(f"There is no folder {path.parent}.")
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as folder,
        tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft,
    ):
        draft.write(data)
        draft.flush()
        os.fsync(draft.fileno())
        os.replace(draft.name, path)
