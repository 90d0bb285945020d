"""The one frame that the home store adds to a relayed Stream connection. The client never sees it."""

import struct
from typing import Final, Self

import msgspec

KEY: Final = 0x7F00
_HEAD: Final = struct.Struct(">IHH")

type Slot = tuple[int, int]
"""A publisher or a subscription: the key of the frames that a client sends for it, and the id in them."""


class Referral(msgspec.Struct):
    """If the response that follows is OK, that publisher or subscription is served by `store`."""

    store: int
    stream: str
    slot: Slot
    request: bytes
    """What to ask there first."""
    terms: tuple[int, int]
    """The largest frame, and the version of Deliver."""

    def encode(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return _HEAD.pack(4 + len(body), KEY, 1) + body

    @classmethod
    def decode(cls, frame: bytes) -> Self:
        return msgspec.msgpack.decode(frame[_HEAD.size :], type=cls)
