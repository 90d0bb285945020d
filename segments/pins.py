"""Files that must outlast their removal from the store, because they are being copied."""

from collections import Counter
from collections.abc import Iterable


class Pins:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._withheld: set[str] = set()

    def add(self, paths: Iterable[str]) -> None:
        self._counts.update(paths)

    def withhold(self, garbage: list[str]) -> list[str]:
        """Keep back what is pinned, and return the rest."""
        self._withheld.update(path for path in garbage if path in self._counts)
        return [path for path in garbage if path not in self._counts]

    def release(self, paths: Iterable[str]) -> list[str]:
        """Undo `add`, and return the garbage that this frees."""
        freed = []
        for path in paths:
            self._counts[path] -= 1
            if not self._counts[path]:
                del self._counts[path]
                if path in self._withheld:
                    self._withheld.remove(path)
                    freed.append(path)
        return freed
