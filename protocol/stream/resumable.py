"""Publishing ids that say which input they belong to.

    id = messages so far << 28 | the low 28 bits of their running CRC-32

Such ids rise, as deduplication needs, and the last one stored shows whether some input begins with what was sent.
"""

# Compiled with mypyc.

from typing import Final

from zlib_ng.zlib_ng import crc32

_CHECKSUM_BITS: Final = 28
_CHECKSUM_MASK: Final = (1 << 28) - 1


def messages_in(publishing_id: int) -> int:
    return publishing_id >> _CHECKSUM_BITS


class IdSequence:
    def __init__(self) -> None:
        self.count = 0
        self._checksum = 0

    def extend(self, messages: list[bytes]) -> list[int]:
        """Return the ids of the next messages."""
        ids: list[int] = []
        checksum, count, update = self._checksum, self.count, crc32
        for message in messages:
            checksum = update(message, checksum)
            count += 1
            ids.append(count * (_CHECKSUM_MASK + 1) + (checksum & _CHECKSUM_MASK))
        self._checksum, self.count = checksum, count
        return ids
