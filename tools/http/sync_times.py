"""A histogram of how long commits take to reach the disk."""

from bisect import bisect_left
from typing import Final

from ...segments.round import Round
from ...streams.commit import Committer

BOUNDS_SECONDS: Final = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0)


class SyncTimes:
    def __init__(self, commits: Committer) -> None:
        self.counts = [0] * (len(BOUNDS_SECONDS) + 1)
        self.total_seconds = 0.0
        self.total_bytes = 0
        commits.observers.append(self._committed)

    def _committed(self, sealed: Round, seconds: float) -> None:
        if sealed.number:
            self.counts[bisect_left(BOUNDS_SECONDS, seconds)] += 1
            self.total_seconds += seconds
            self.total_bytes += sealed.size
