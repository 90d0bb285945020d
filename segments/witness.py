"""The witness: a note of how far the journal has come, kept outside it.

    0     4       12        20
    | CRC | round | ceiling | salt | closed |

A journal that was cut between two records, or swapped for an older copy, looks whole. The witness shows that it is
not. It is overwritten after each round and not synced, so it may lag after a loss of power, but it never leads.

`ceiling` is synced before it is needed: the store has issued no more offsets than that, over all its logs. It tells
a repair how many offsets to skip when the journal's end is gone. `closed` marks a clean stop at `round`.
"""

import errno
import struct
from typing import Final, NamedTuple

from crc32c import crc32c

from .disk import Disk

PATH: Final = "witness"

_FIELDS: Final = struct.Struct("<QQI?")
_CRC_BYTES: Final = 4


class Witness(NamedTuple):
    round: int
    ceiling: int
    salt: int
    closed: bool


def write_witness(disk: Disk, round_number: int, ceiling: int, salt: int, closed: bool = False) -> None:
    fields = _FIELDS.pack(round_number, ceiling, salt, closed)
    disk.write(PATH, 0, [crc32c(fields).to_bytes(_CRC_BYTES, "little") + fields])


def read_witness(disk: Disk, salt: int | None) -> Witness | None:
    """None if it is missing, damaged or, given a `salt`, another store's."""
    try:
        data = disk.read(PATH, 0, _CRC_BYTES + _FIELDS.size)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EIO):
            raise
        return None
    fields = data[_CRC_BYTES:]
    if len(fields) < _FIELDS.size or crc32c(fields) != int.from_bytes(data[:_CRC_BYTES], "little"):
        return None
    witness = Witness(*_FIELDS.unpack(fields))
    return witness if salt in (None, witness.salt) else None
