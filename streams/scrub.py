"""Reads a store's files slowly, for ever, so that damage is found while a backup still has the bytes."""

import contextlib
import logging
from functools import partial
from typing import Final

import trio

from ..segments import snapshot
from ..segments.blocks import whole_segment
from ..segments.disk import Disk
from ..segments.errors import LogDamageError
from ..segments.salvage import Salvage
from ..segments.segment import Segment
from .commit import Committer

_logger = logging.getLogger(__name__)

SUSPECTS_PATH: Final = "damaged"
"""Lists the files that were found damaged. They are read first at the next start, so a restart hides nothing."""

_FIRST_REST_SECONDS: Final = 5.0
_REST_SECONDS_MIN: Final = 30.0
_REST_SECONDS_MAX: Final = 24 * 3600.0
_REST_SHARE: Final = 10
_FILE_COST_BYTES: Final = 16 * 1024
_NOTE_SECONDS: Final = 1.0


class Scrubber:
    def __init__(self, commits: Committer, bytes_per_second: int) -> None:
        self._commits = commits
        self._store = commits.store
        self._bytes_per_second = bytes_per_second
        self.bytes_checked = 0

    async def run(self) -> None:
        for damage in self._store.damage.values():
            self._commits.reader.log_damage(damage)
        suspects = await self._commits.machine.offload(partial(_read_suspects, self._store.disk))
        for segment in self._segments() if suspects else ():
            if segment.path in suspects:
                await self._check(segment, is_paced=False)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_suspects, suspects)
            rest = _FIRST_REST_SECONDS
            while self._bytes_per_second:
                await trio.sleep(rest)
                began = trio.current_time()
                await self.check_all()
                rest = min(max((trio.current_time() - began) * _REST_SHARE, _REST_SECONDS_MIN), _REST_SECONDS_MAX)

    async def check_all(self) -> None:
        # From a random place, so that a broker that restarts often still gets to every file.
        segments = self._segments()
        start = self._commits.random.randrange(len(segments) or 1)
        for segment in segments[start:] + segments[:start]:
            await self._check(segment, is_paced=True)
        for path in snapshot.PATHS:
            if not await self._commits.machine.offload(partial(snapshot.is_whole, self._store.disk, path)):
                _logger.warning("%s in %s is damaged, and is written again.", path, self._store.disk.location)
                self._commits.checkpoint_soon()

    def _segments(self) -> list[Segment]:
        return [segment for log in self._store.state.logs.values() for segment in log.segments if segment.flushed]

    async def _check(self, segment: Segment, is_paced: bool) -> None:
        disk, offload = self._store.disk, self._commits.machine.offload
        if segment.removed or segment.path in self._store.damage:
            return
        runs = whole_segment(segment).stored_records(disk)

        def step() -> int:
            return sum(len(record.data) for record in next(runs, ()))

        try:
            while not segment.removed and (size := await offload(step)):
                self.bytes_checked += size
                if is_paced:
                    await trio.sleep(max(size, _FILE_COST_BYTES) / self._bytes_per_second)
        except LogDamageError as damage:
            with contextlib.suppress(FileNotFoundError):
                if not segment.removed and (lost := await offload(Salvage(disk, segment).survey)):
                    damage = LogDamageError(damage.log_id, damage.path, lost[0][0], lost[-1][1], damage.cause)
            if not segment.removed:
                self._commits.reader.report(damage)

    async def _keep_suspects(self, noted: set[str]) -> None:
        while True:
            if (found := set(self._store.damage)) != noted:
                with contextlib.suppress(OSError):  # It is only a hint: a later pass finds the damage again.
                    await self._commits.in_background(partial(_write_suspects, self._store.disk, found))
                    noted = found
            await trio.sleep(_NOTE_SECONDS)


def _read_suspects(disk: Disk) -> set[str]:
    try:
        return set(disk.read(SUSPECTS_PATH, 0, disk.size(SUSPECTS_PATH)).decode(errors="replace").split())
    except OSError:
        return set()


def _write_suspects(disk: Disk, paths: set[str]) -> None:
    disk.remove(SUSPECTS_PATH)
    if paths:
        disk.write(SUSPECTS_PATH, 0, [f"{path}\n".encode() for path in sorted(paths)])
