"""Starts and removes federation links, as policies, upstreams, exchanges and queues come and go."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ....streams.access import User
from ....streams.destination import Destination
from ....streams.errors import PreconditionFailedError
from ....streams.parameters import Component
from ....streams.routing import Binding, Exchange
from ...queues.queue import Queue
from ..address import redact
from ..definitions import addresses, check_addresses
from ..site import Key, Site
from .base import FEDERATION, PURPOSE, FederationLink
from .exchange import ExchangeLink
from .queue import QueueLink
from .upstream import UPSTREAM, UPSTREAM_SET, Upstream, read_set, read_upstream, selected


class Federation:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._vhost = vhost = site.vhost
        self._by_object: dict[tuple[str, str], dict[Key, FederationLink]] = {}
        self._is_planning = False
        vhost.parameters.register(UPSTREAM, Component(self._validate_upstream, self._plan_soon, redact))
        vhost.parameters.register(UPSTREAM_SET, Component(self._validate_set, self._plan_soon, redact))
        vhost.policies.watchers.add(self._plan_soon)
        vhost.router.exchange_watchers.add(self._exchange_changed)
        vhost.router.binding_watchers.add(self._binding_changed)
        vhost.destination_watchers.add(self._destination_changed)
        self.plan()

    def plan(self) -> None:
        self._is_planning = False
        if self._by_object or self._vhost.parameters.of(UPSTREAM):
            for exchange in self._vhost.router.exchanges.values():
                self._exchange_changed(exchange, True)
            for destination in self._vhost.destinations.values():
                self._destination_changed(destination, True)

    def _plan_soon(self, *change: object) -> None:
        """Once for a whole import of definitions, and still in the commit that makes the change."""
        if not self._is_planning:
            self._is_planning = True
            self._site.commits.before_seal(self.plan)

    def _validate_upstream(self, name: str, value: Any, user: User | None) -> None:
        check_addresses(addresses(read_upstream(value).uri, self._vhost.name), user)

    def _validate_set(self, name: str, value: Any, user: User | None) -> None:
        if name == "all":
            raise PreconditionFailedError("the set 'all' is built in, and holds every upstream")
        for _, overrides in read_set(value):
            if "uri" in overrides:
                self._validate_upstream(name, overrides, user)

    def _exchange_changed(self, exchange: Exchange, exists: bool) -> None:
        is_eligible = exists and bool(exchange.name) and not exchange.internal
        self._reconcile(ExchangeLink, exchange.name, "exchange" if is_eligible else None)

    def _destination_changed(self, destination: Destination, exists: bool) -> None:
        is_eligible = exists and isinstance(destination, Queue) and PURPOSE not in destination.arguments
        self._reconcile(QueueLink, destination.name, destination.kind if is_eligible else None)

    def _binding_changed(self, binding: Binding, exists: bool) -> None:
        for link in self._by_object.get((ExchangeLink.subject, binding.source), {}).values():
            if isinstance(link, ExchangeLink):
                link.binding_changed(binding, exists)

    def _reconcile(self, make: type[FederationLink], name: str, policy_kind: str | None) -> None:
        site, parameters = self._site, self._vhost.parameters
        wanted: dict[Key, tuple[Upstream, str | None, Callable[[], FederationLink]]] = {}
        if policy_kind is not None and parameters.of(UPSTREAM):
            policy = self._vhost.policies.regular.best(policy_kind, name)[1]
            for upstream_name, upstream, setter in selected(parameters, policy):
                names = (upstream_name, make.subject, name, getattr(upstream, make.subject) or name)
                wanted[FEDERATION, *names] = upstream, setter, partial(make, site, names, upstream, setter)
        links = self._by_object.pop((make.subject, name), {})
        for key in links.keys() - wanted.keys():
            del links[key]
            site.remove(key)
        for key, (upstream, setter, build) in wanted.items():
            if key not in links or (links[key].upstream, links[key].setter) != (upstream, setter):
                links[key] = build()
                site.start(links[key])
        if links:
            self._by_object[make.subject, name] = links
