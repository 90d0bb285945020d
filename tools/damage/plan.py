"""What is wrong with one store, and what a repair would do about it, in sentences."""

from collections.abc import Callable
from random import Random

from ...segments.disk import Disk
from ...segments.repair import Loss, Repair
from .definitions import reconcile
from .owners import log_owners


class Plan:
    """Making one reads every checksum and changes nothing. `repair.apply()` carries it out."""

    def __init__(self, disk: Disk, random: Random, advance: Callable[[int, int], object] | None = None) -> None:
        self.repair = repair = Repair(disk, random, advance)
        changes = reconcile(repair, random) if repair.lost_rounds else []
        self.owners = log_owners(repair.state)
        self.lines = [f"{finding}." for finding in repair.findings]
        for first, last in repair.lost_rounds.rounds if repair.lost_rounds else ():
            rounds = f"Rounds from {first} on" if last is None else f"Rounds {first} to {last}"
            self.lines.append(
                f"{rounds} of the journal are lost, with whatever they declared, deleted, acknowledged or granted."
            )
        self.lines += changes + [self._describe(loss) for loss in repair.losses if loss.log_id in self.owners]

    def _describe(self, loss: Loss) -> str:
        offsets = f"In {self.owners[loss.log_id]}, offsets {loss.first_offset} to {loss.next_offset - 1}"
        if loss.is_certain:
            return f"{offsets} are lost: {loss.cause}."
        return f"{offsets} are skipped, since {loss.cause} may have issued some of them."
