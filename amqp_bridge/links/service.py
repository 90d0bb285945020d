"""All the links of one broker."""

from collections.abc import Mapping

from ...streams.broker import Broker
from ...streams.network import Front
from ...streams.vhost import VirtualHost
from .dial import Dial
from .federation.planner import Federation
from .mirror import Mirrors
from .shovel import Shovels
from .site import Site
from .sweeper import Sweeper


class Links:
    """Make one after the queues are loaded. `fronts` serve the ends that are on this broker, by protocol."""

    def __init__(self, broker: Broker, fronts: Mapping[str, Front], dial: Dial | None = None) -> None:
        self._broker = broker
        self._dial = dial or Dial(broker, fronts)
        self.sweeper = Sweeper(broker, self._dial)
        self.sites: dict[str, Site] = {}
        """By virtual host."""
        for vhost in broker.vhosts.values():
            self._vhost_changed(vhost, True)
        broker.vhost_watchers.add(self._vhost_changed)
        broker.standstill.watchers.add(self._resume)

    def _vhost_changed(self, vhost: VirtualHost, exists: bool) -> None:
        if exists:
            site = self.sites[vhost.name] = Site(self._broker, vhost, self._dial, self.sweeper, self.sites)
            Shovels(site)
            Mirrors(site)
            Federation(site)
            site.remove_orphans()
        else:
            del self.sites[vhost.name]

    def _resume(self) -> None:
        for site in self.sites.values():
            for link in site.links.values():
                link.restart()
