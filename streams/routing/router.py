"""A virtual host's exchanges and bindings: their rules and their storage."""

from collections.abc import Callable, Iterable
from typing import Final

import msgspec

from ...protocol.amqp091 import tables
from ...protocol.limits import NAME_BYTES_MAX
from ..commit import Committer
from ..equivalence import describe, require_equivalent, require_name
from ..errors import AccessRefusedError, NotFoundError, PreconditionFailedError
from ..policies import Policies
from ..table import Table
from ..watchers import Watchers
from .binding import Binding
from .exchange import Exchange, Route, matcher_type, walk
from .matchers import Probe, Properties

BUILT_IN: Final = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.headers": "headers",
    "amq.match": "headers",
    "amq.topic": "topic",
}
_ALTERNATE: Final = "alternate-exchange"


class _ExchangeRow(msgspec.Struct, array_like=True):
    kind: str
    auto_delete: bool
    internal: bool
    arguments: bytes


class BindingRow(msgspec.Struct, array_like=True):
    source: str
    destination: str
    to_exchange: bool
    key: bytes  # Keys need not be UTF-8.
    arguments: bytes


class Router:
    """Knows queues and streams only by name: the caller checks that one exists, and says when it is gone.

    Attributes:
        version: Changes whenever a route might.
        exchange_watchers: Told of an exchange and True when it is declared, or False when it is deleted.
        binding_watchers: Likewise for a binding.
    """

    def __init__(self, commits: Committer, vhost_name: str, policies: Policies) -> None:
        self.exchanges: dict[str, Exchange] = {}
        self.version = 0
        self.exchange_watchers: Watchers[Exchange, bool] = Watchers()
        self.binding_watchers: Watchers[Binding, bool] = Watchers()
        self._vhost = vhost_name
        self._policies = policies
        self._inbound: dict[tuple[str, bool], dict[str, Binding]] = {}
        self._exchange_rows = Table(commits, f"exchanges:{vhost_name}", _ExchangeRow)
        self._binding_rows = Table(commits, f"bindings:{vhost_name}", BindingRow)
        for name, kind in BUILT_IN.items():
            self.exchanges[name] = Exchange(name, kind, True, False, False, {})
        for (name,), row in self._exchange_rows.load().items():
            arguments = tables.decode_table(row.arguments)
            self.exchanges[name] = Exchange(name, row.kind, True, row.auto_delete, row.internal, arguments)
        for saved in self._binding_rows.load().values():
            key = saved.key.decode("utf-8", "surrogateescape")
            self._add(
                Binding(saved.source, saved.destination, saved.to_exchange, key, tables.decode_table(saved.arguments)),
                stored=True,
            )
        self._apply_policies()
        policies.watchers.add(self._apply_policies)

    def exchange(self, name: str) -> Exchange:
        """Return the exchange, or raise `NotFoundError`."""
        if (exchange := self.exchanges.get(name)) is None:
            raise NotFoundError(f"no {self._describe(name)}")
        return exchange

    def exchange_for_publish(self, name: str) -> Exchange:
        """Like `exchange`, but refuses an internal one."""
        exchange = self.exchange(name)
        if exchange.internal:
            raise AccessRefusedError(f"cannot publish to internal {self._describe(name)}")
        return exchange

    def route(self, exchange: str, keys: list[str], properties: Callable[[], Properties] | None = None) -> Route:
        """Find the destinations for the routing key, which comes first, and any CC and BCC keys.

        `properties` is called at most once, and only if an exchange on the way needs them.
        """
        return walk(self.exchanges, self.exchange(exchange), Probe(keys, properties))

    def declare_exchange(
        self,
        name: str,
        kind: str,
        *,
        durable: bool = True,
        auto_delete: bool = False,
        internal: bool = False,
        arguments: tables.Table | None = None,
    ) -> Exchange:
        """Create the exchange, or return the one that is there if it is equivalent."""
        arguments = arguments or {}
        matcher_type(kind)
        _refuse_default(name)
        if (current := self.exchanges.get(name)) is not None:
            subject = self._describe(name)
            require_equivalent(subject, "type", kind, current.kind)
            require_equivalent(subject, "durable", durable, current.durable)
            require_equivalent(subject, "auto_delete", auto_delete, current.auto_delete)
            require_equivalent(subject, "internal", internal, current.internal)
            require_equivalent(subject, _ALTERNATE, arguments.get(_ALTERNATE), current.arguments.get(_ALTERNATE))
            return current
        require_name("exchange", name)
        if name.startswith("amq."):
            raise AccessRefusedError(f"exchange name '{name}' contains reserved prefix 'amq.*'")
        if not isinstance(arguments.get(_ALTERNATE, ""), str):
            raise PreconditionFailedError(f"invalid arg '{_ALTERNATE}' for {self._describe(name)}: it must be a string")
        exchange = Exchange(name, kind, durable, auto_delete, internal, arguments)
        row = _ExchangeRow(kind, auto_delete, internal, tables.encode_table(arguments))
        if durable:
            self._exchange_rows.put((name,), row)
        self.exchanges[name] = exchange
        self._apply_policy(exchange)
        self.exchange_watchers.notify(exchange, True)
        return exchange

    def delete_exchange(self, name: str, *, if_unused: bool = False) -> None:
        """Delete the exchange and the bindings on both its sides. A missing exchange is no error."""
        _refuse_default(name)
        if name.startswith("amq."):
            raise AccessRefusedError(f"deletion of system {self._describe(name)} not allowed")
        if (exchange := self.exchanges.get(name)) is None:
            return
        if if_unused and exchange.matcher.bindings:
            raise PreconditionFailedError(f"{self._describe(name)} in use")
        self._unbind_all(self._discard(exchange))

    def bind(
        self,
        source: str,
        destination: str,
        key: str = "",
        arguments: tables.Table | None = None,
        *,
        to_exchange: bool = False,
        durable: bool = True,
    ) -> Binding:
        """Add a binding unless it is there. `durable` says whether the queue or stream is."""
        _refuse_default(source)
        exchange = self.exchange(source)
        if to_exchange:
            _refuse_default(destination)
            durable = self.exchange(destination).durable
        raw_key = key.encode("utf-8", "surrogateescape")
        if len(raw_key) > NAME_BYTES_MAX:
            raise PreconditionFailedError(f"a binding key takes at most {NAME_BYTES_MAX} bytes, not {len(raw_key)}")
        binding = Binding(source, destination, to_exchange, key, arguments or {})
        if (current := exchange.matcher.bindings.get(binding.id)) is not None:
            return current
        self._add(binding, stored=durable and exchange.durable)
        if binding.stored:
            row = BindingRow(source, destination, to_exchange, raw_key, tables.encode_table(binding.arguments))
            self._binding_rows.put((binding.id,), row)
        self.binding_watchers.notify(binding, True)
        return binding

    def unbind(
        self,
        source: str,
        destination: str,
        key: str = "",
        arguments: tables.Table | None = None,
        *,
        to_exchange: bool = False,
    ) -> None:
        """Remove a binding. A missing one is no error."""
        _refuse_default(source)
        if to_exchange:
            _refuse_default(destination)
        self._unbind_all([Binding(source, destination, to_exchange, key, arguments or {})])

    def bindings(self) -> list[Binding]:
        return [binding for exchange in self.exchanges.values() for binding in exchange.bindings]

    def bindings_to(self, destination: str, *, to_exchange: bool = False) -> list[Binding]:
        return list(self._inbound.get((destination, to_exchange), {}).values())

    def forget_destination(self, name: str) -> None:
        """Remove the bindings of a queue or stream that was deleted."""
        self.version += 1
        self._unbind_all(self.bindings_to(name))

    def drop(self) -> None:
        """Remove everything that is stored, because the virtual host is deleted."""
        self._unbind_all(self.bindings())
        for name in self.exchanges.keys() - BUILT_IN.keys():
            self.delete_exchange(name)

    def _describe(self, name: str) -> str:
        return describe("exchange", name, self._vhost)

    def _apply_policies(self) -> None:
        for exchange in self.exchanges.values():
            if exchange.name:
                self._apply_policy(exchange)

    def _apply_policy(self, exchange: Exchange) -> None:
        effective = self._policies.effective("exchange", exchange.name, exchange.arguments)
        alternate = effective.values.get(_ALTERNATE)
        exchange.alternate = alternate if isinstance(alternate, str) else None
        exchange.policy = effective.policy
        self.version += 1

    def _add(self, binding: Binding, *, stored: bool) -> None:
        self.exchanges[binding.source].matcher.add(binding)
        binding.stored = stored
        self._inbound.setdefault((binding.destination, binding.to_exchange), {})[binding.id] = binding
        self.version += 1

    def _remove(self, exchange: Exchange, binding: Binding) -> None:
        exchange.matcher.remove(binding)
        end = (binding.destination, binding.to_exchange)
        del self._inbound[end][binding.id]
        if not self._inbound[end]:
            del self._inbound[end]
        if binding.stored:
            self._binding_rows.remove((binding.id,))
        self.version += 1
        self.binding_watchers.notify(binding, False)

    def _unbind_all(self, bindings: Iterable[Binding]) -> None:
        """Remove those that exist, then the auto-delete exchanges that this leaves unused, and so on up the chain."""
        pending = list(bindings)
        while pending:
            wanted = pending.pop()
            exchange = self.exchanges.get(wanted.source)
            if exchange is not None and (binding := exchange.matcher.bindings.get(wanted.id)) is not None:
                self._remove(exchange, binding)
                if exchange.auto_delete and not exchange.matcher.bindings:
                    pending += self._discard(exchange)

    def _discard(self, exchange: Exchange) -> list[Binding]:
        """Remove an exchange and the bindings from it. Return those that lead to it, which the caller removes."""
        for binding in exchange.bindings:
            self._remove(exchange, binding)
        del self.exchanges[exchange.name]
        if exchange.durable:
            self._exchange_rows.remove((exchange.name,))
        self.version += 1
        self.exchange_watchers.notify(exchange, False)
        return self.bindings_to(exchange.name, to_exchange=True)


def _refuse_default(name: str) -> None:
    if not name:
        raise AccessRefusedError("operation not permitted on the default exchange")
