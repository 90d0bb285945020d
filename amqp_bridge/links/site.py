"""The links of one virtual host, and their rows."""

from collections.abc import Mapping
from functools import partial

from ...streams.broker import Broker
from ...streams.cursor import Cursor
from ...streams.errors import PreconditionFailedError
from ...streams.table import Table
from ...streams.vhost import VirtualHost
from .dial import Dial
from .errors import feeds_itself
from .link import Link
from .loops import Leg, way_back
from .rows import LinkRow
from .sweeper import Sweeper

Key = tuple[str, ...]


class Site:
    def __init__(
        self, broker: Broker, vhost: VirtualHost, dial: Dial, sweeper: Sweeper, sites: Mapping[str, Site]
    ) -> None:
        self._sites = sites
        self.broker = broker
        self.commits = broker.commits
        self.vhost = vhost
        self.dial = dial
        self.sweeper = sweeper
        self.links: dict[Key, Link] = {}
        self._table = Table(broker.commits, f"links:{vhost.name}", LinkRow)
        self._rows = self._table.load()
        self._leaving: dict[Key, Link] = {}

    def of(self, kind: str) -> list[Link]:
        return [link for key, link in sorted(self.links.items()) if key[0] == kind]

    def row(self, key: Key) -> LinkRow:
        if key not in self._rows:
            self._rows[key] = LinkRow(f"{self.commits.random.getrandbits(48):012x}")
        return self._rows[key]

    def store(self, key: Key, row: LinkRow) -> None:
        if self._rows.get(key) is row:  # A link that was removed may still be finishing.
            self._table.put(key, row)

    def refuse_circle(self, key: Key, leg: Leg | None) -> None:
        """Raise if a link with this key, in place of any that has it now, would get its own messages back."""
        replaced = self.links.get(key)
        others = (link for site in self._sites.values() for link in site.links.values() if link is not replaced)
        titles = leg and way_back(self.broker, leg, (link.leg for link in others if link.leg))
        if titles is not None:
            how = f"the {' and the '.join(titles)} would bring its messages back"
            raise PreconditionFailedError(str(feeds_itself(how if titles else "it reads what it writes to")))

    def start(self, link: Link) -> None:
        """Run a link, in place of any that has its key."""
        predecessor = self.links.get(link.key) or self._leaving.get(link.key)
        if predecessor is not None:
            predecessor.retire()
        self.links[link.key] = link
        self.commits.turns.spawn(partial(self._run, link, predecessor))

    def remove(self, key: Key) -> None:
        """Stop a link for good, and have what it made on any broker deleted."""
        link, row = self.links.pop(key, None), self._rows.pop(key, None)
        if link is not None:
            self._leaving[key] = link
            link.retire()
            if isinstance(cursor := link.local_source(), Cursor):
                cursor.stream.cursors.discard(cursor)
        if row is not None:
            self._table.remove(key)
            self.sweeper.add(row.id, row.leftovers, None if link is None else link.ended)

    def remove_orphans(self) -> None:
        """After the start: a federated exchange that was not durable is gone, and so is its link."""
        for key in self._rows.keys() - self.links.keys():
            self.remove(key)

    async def _run(self, link: Link, predecessor: Link | None) -> None:
        await link.run(predecessor)
        if self._leaving.get(link.key) is link:
            del self._leaving[link.key]
