"""Loading definitions as the broker starts."""

import hashlib
import logging
from pathlib import Path

from ...amqp_bridge.bridge import Bridge
from ...streams.table import Table
from .document import Document
from .importer import Import

logger = logging.getLogger(__name__)


class StartupDefinitions:
    """A file, or the `*.json` files of a folder in name order. They are read before the data folder is touched."""

    def __init__(self, path: Path, skip_if_unchanged: bool) -> None:
        self._path = path
        self._skip_if_unchanged = skip_if_unchanged
        self._document = Document()
        digest = hashlib.sha256()
        for file in sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]:
            digest.update(data := file.read_bytes())
            self._document.add(data, str(file))
        self._digest = digest.digest()

    async def load(self, bridge: Bridge, only_if_changed: bool = False) -> None:
        commits = bridge.broker.commits
        loaded = Table(commits, "loaded_definitions", bytes)
        if (only_if_changed or self._skip_if_unchanged) and loaded.load().get(()) == self._digest:
            logger.info("The definitions in %s have not changed since they were loaded.", self._path)
            return
        job = Import(bridge, self._document)
        await job.prepare()
        job.apply()
        loaded.put((), self._digest)
        await commits.synced()
        logger.info("Loaded the definitions in %s.", self._path)
