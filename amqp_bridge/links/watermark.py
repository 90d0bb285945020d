"""How far messages have been settled without a gap, when a destination confirms them out of order."""

from pyroaring import BitMap64

from ...protocol.amqp091.parcels import Parcel, is_run


class Watermark:
    def __init__(self) -> None:
        self.tag = 0
        """All up to and including this one are settled."""
        self._beyond = BitMap64()

    def add(self, parcels: list[Parcel]) -> bool:
        """Return whether they follow on directly from the mark, so that one acknowledgement can cover them."""
        follows = is_run(parcels, self.tag + 1)
        if follows:
            self.tag += len(parcels)
        else:
            self._beyond.update([parcel.tag for parcel in parcels])
        if self._beyond:
            while self.tag + 1 in self._beyond:
                self.tag += 1
            self._beyond.remove_range(0, self.tag + 1)
        return follows
