"""Applies a document to a broker, whole or not at all.

There is no await from the first change to the last, so they share one commit and nobody sees a part of them. What can
be taken back without a trace (virtual hosts, exchanges, queues) is made at once, by the code that serves clients, and
undone on a refusal. What cannot (it replaces something, closes connections or starts a link) is only checked until
nothing can be refused any more.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Final

import msgspec

from ...amqp_bridge.bridge import Bridge
from ...amqp_bridge.crossing.arguments import parse_start
from ...amqp_bridge.links.federation.base import PURPOSE
from ...amqp_bridge.queues.arguments import SOURCE_STREAM
from ...amqp_bridge.session import Session
from ...protocol.limits import NAME_BYTES_MAX
from ...streams.access.accounts import LIMIT_KEYS, Permission, TopicPermission
from ...streams.access.limits import updated_limits
from ...streams.access.passwords import RABBITMQ_DEFAULT, SLOW, PasswordHash, parse_hash
from ...streams.access.user import BrokerUser
from ...streams.equivalence import require_name
from ...streams.errors import BrokerError, PreconditionFailedError
from ...streams.parameters import GLOBAL, VHOST_LIMITS
from ...streams.policies import Policy, PolicySet, validate_policy
from ...streams.routing import Binding
from ...streams.routing.exchange import matcher_type
from ...streams.routing.hops import UPSTREAM_TYPE
from ...streams.stream import Stream, find_stream
from ...streams.vhost import VhostFacts, VirtualHost
from .document import (
    BindingEntry,
    Document,
    ExchangeEntry,
    GlobalParameterEntry,
    Metadata,
    ParameterEntry,
    PermissionEntry,
    PolicyEntry,
    QueueEntry,
    TopicPermissionEntry,
    UserEntry,
    VhostEntry,
    blame,
    changed_facts,
    split_tags,
)

logger = logging.getLogger(__name__)

OPERATOR_POLICY: Final = "operator_policy"
"""The parameter component under which RabbitMQ exports operator policies."""
_IMPORTER: Final = BrokerUser("(import)")
"""Only an administrator imports, and one can grant themselves any permission."""


class Import:
    """`prepare` does the slow work and changes nothing; `apply` follows it. Both raise `DefinitionsError`."""

    def __init__(self, bridge: Bridge, document: Document) -> None:
        self._bridge = bridge
        self._broker = bridge.broker
        self._accounts = bridge.broker.access.accounts
        self._document = document
        self._passwords: dict[str, PasswordHash] = {}
        self._source_starts: dict[str, int] = {}
        self._sessions: dict[str, Session] = {}
        self._left_out: set[tuple[str, str, str]] = set()
        self._policies: dict[PolicySet, dict[str, Policy]] = {}
        self._undo = contextlib.ExitStack()
        self._finally: list[Callable[[], object]] = []

    async def prepare(self) -> None:
        for user in self._document.of(UserEntry):
            with blame(user.place):
                self._passwords[user.name] = await self._password(user)
        for queue in self._document.of(QueueEntry):
            vhost = self._broker.vhosts.get(queue.vhost)
            if vhost is not None and str(queue.arguments.get(SOURCE_STREAM, "")) in vhost.destinations:
                with blame(queue.place):
                    session = self._bridge.session(vhost, _IMPORTER)
                    self._source_starts[queue.place] = await session.source_start(queue.name, queue.arguments)

    def apply(self) -> None:
        document = self._document
        limits = [entry for entry in document.of(ParameterEntry) if entry.component == VHOST_LIMITS]
        steps: list[tuple[Callable[[Any], None], Sequence[Any]]] = [
            (self._vhost, document.of(VhostEntry)),
            (self._limits, limits),
            (self._user, document.of(UserEntry)),
            (self._permission, document.of(PermissionEntry)),
            (self._topic_permission, document.of(TopicPermissionEntry)),
            (self._exchange, document.of(ExchangeEntry)),
            (self._queue, sorted(document.of(QueueEntry), key=lambda queue: SOURCE_STREAM in queue.arguments)),
            (self._binding, document.of(BindingEntry)),
            (self._global_parameter, document.of(GlobalParameterEntry)),
            (self._parameter, [entry for entry in document.of(ParameterEntry) if entry.component != VHOST_LIMITS]),
            (self._policy, document.of(PolicyEntry)),
        ]
        with self._undo:
            for step, entries in steps:
                for entry in entries:
                    with blame(entry.place):
                        step(entry)
            self._undo.pop_all()
        for change in self._finally:
            change()
        for policy_set, policies in self._policies.items():
            policy_set.put_all(policies)
        for notice in document.notices:
            logger.warning("Importing definitions: %s", notice)

    async def _password(self, user: UserEntry) -> PasswordHash:
        if user.password is not None:
            if user.password_hash or user.tailrace_password_hash:
                raise PreconditionFailedError("give password or password_hash, not both")
            return await self._accounts.hash_password(user.password)
        if user.tailrace_password_hash and not user.password_hash:
            return parse_hash(user.tailrace_password_hash, user.tailrace_hashing_algorithm or SLOW)
        return parse_hash(user.password_hash or "", user.hashing_algorithm or RABBITMQ_DEFAULT)

    def _vhost(self, entry: VhostEntry) -> None:
        current = self._broker.vhosts.get(entry.name)
        facts = current.facts if current else VhostFacts()
        self._undo.callback(self._restore_vhost, entry.name, None if current is None else facts)
        facts = changed_facts(facts, entry.metadata or Metadata())
        vhost = self._broker.put_vhost(entry.name, changed_facts(facts, entry))
        if entry.tracing:
            self._document.notice(entry.place, "tracing has no effect")
        if entry.limits:
            self._put_limits(vhost, "limits", dict(entry.limits))

    def _restore_vhost(self, name: str, facts: VhostFacts | None) -> None:
        if facts is not None:
            self._broker.put_vhost(name, facts)
        elif name in self._broker.vhosts:
            self._broker.delete_vhost(name)

    def _limits(self, entry: ParameterEntry) -> None:
        self._put_limits(self._broker.vhost(entry.vhost), entry.name, entry.value)

    def _put_limits(self, vhost: VirtualHost, name: str, value: object) -> None:
        """They come before the queues that they limit."""
        parameters = vhost.parameters
        earlier = parameters.of(VHOST_LIMITS).get(name)
        parameters.put(VHOST_LIMITS, name, value)
        if earlier is None:
            self._undo.callback(parameters.remove, VHOST_LIMITS, name)
        else:
            self._undo.callback(parameters.put, VHOST_LIMITS, name, earlier)

    def _user(self, entry: UserEntry) -> None:
        require_name("user", entry.name)
        limits = updated_limits({}, dict(entry.limits), LIMIT_KEYS)
        password = self._passwords[entry.name]
        self._finally.append(partial(self._accounts.put_user, entry.name, password, split_tags(entry.tags), limits))

    def _require_user(self, name: str, vhost: str) -> None:
        self._broker.vhost(vhost)
        if name not in self._passwords:
            self._accounts.get(name)

    def _permission(self, entry: PermissionEntry) -> None:
        self._require_user(entry.user, entry.vhost)
        permission = Permission(entry.configure, entry.write, entry.read)
        permission.validate()
        self._finally.append(partial(self._accounts.set_permission, entry.user, entry.vhost, permission))

    def _topic_permission(self, entry: TopicPermissionEntry) -> None:
        self._require_user(entry.user, entry.vhost)
        require_name("exchange", entry.exchange)
        permission = TopicPermission(entry.write, entry.read)
        permission.validate(entry.user, entry.vhost)
        put = self._accounts.set_topic_permission
        self._finally.append(partial(put, entry.user, entry.vhost, entry.exchange, permission))

    def _exchange(self, entry: ExchangeEntry) -> None:
        router = self._broker.vhost(entry.vhost).router
        exists = entry.name in router.exchanges
        if entry.name.startswith("amq.") or not entry.name or entry.type == UPSTREAM_TYPE:
            if not exists:
                self._left_out.add((entry.vhost, "exchange", entry.name))
            return
        with self._unless_it_differs(entry.place, exists):
            router.declare_exchange(
                entry.name,
                entry.type,
                durable=entry.durable,
                auto_delete=entry.auto_delete,
                internal=entry.internal,
                arguments=entry.arguments,
            )
        if not exists:
            self._undo.callback(router.delete_exchange, entry.name)

    def _queue(self, entry: QueueEntry) -> None:
        vhost = self._broker.vhost(entry.vhost)
        require_name("queue", entry.name)
        if entry.name.startswith("amq.") or entry.arguments.get(PURPOSE) == "federation":
            self._left_out.add((entry.vhost, "queue", entry.name))
            self._document.notice(entry.place, "left out, as it belongs to a connection or a link of the other broker")
            return
        if entry.vhost not in self._sessions:
            self._sessions[entry.vhost] = self._bridge.session(vhost, _IMPORTER)
        arguments = dict(entry.arguments)
        if arguments.get("x-queue-type", "undefined") == "undefined":
            arguments.pop("x-queue-type", None)
            if entry.type:
                arguments["x-queue-type"] = entry.type.removeprefix("rabbit_").removesuffix("_queue")
        exists = entry.name in vhost.destinations
        if isinstance(source := arguments.get(SOURCE_STREAM), str) and not exists:
            parse_start(find_stream(vhost, source), "x-source-offset", arguments.get("x-source-offset", "first"))
        with self._unless_it_differs(entry.place, exists):
            queue = self._sessions[entry.vhost].declare_queue(
                entry.name,
                arguments,
                durable=entry.durable,
                auto_delete=entry.auto_delete,
                source_start=self._source_starts.get(entry.place, 0),
            )
        if not exists:
            self._undo.callback(queue.delete)
            if isinstance(queue, Stream) and (retention := entry.tailrace_retention):
                queue.set_retention(retention.max_age_ms, retention.max_bytes)

    @contextlib.contextmanager
    def _unless_it_differs(self, place: str, exists: bool) -> Iterator[None]:
        """As on RabbitMQ, an import never replaces a queue or an exchange."""
        try:
            yield
        except BrokerError as error:
            if not exists:
                raise
            self._document.notice(place, f"the one that exists stays as it is: {str(error).rstrip('.')}")

    def _binding(self, entry: BindingEntry) -> None:
        vhost, to_exchange = self._broker.vhost(entry.vhost), entry.destination_type == "exchange"
        ends = {(entry.vhost, "exchange", entry.source), (entry.vhost, entry.destination_type, entry.destination)}
        if ends & self._left_out or entry.source.startswith("amq.rabbitmq."):
            self._document.notice(entry.place, "left out, as one of its ends is")
            return
        if not entry.source or not entry.destination:
            if to_exchange or entry.routing_key != entry.destination:
                raise PreconditionFailedError("the default exchange takes no bindings")
            return
        source = vhost.router.exchange(entry.source)
        durable = (vhost.router.exchange if to_exchange else vhost.destination)(entry.destination).durable
        if len(entry.routing_key.encode()) > NAME_BYTES_MAX:
            raise PreconditionFailedError(f"a binding key takes at most {NAME_BYTES_MAX} bytes")
        # Tried on a matcher of its own: undoing a real binding could take an auto-delete exchange with it.
        binding = Binding(entry.source, entry.destination, to_exchange, entry.routing_key, entry.arguments)
        matcher_type(source.kind)(source.arguments).add(binding)
        bind = partial(vhost.router.bind, entry.source, entry.destination, entry.routing_key, entry.arguments)
        self._finally.append(partial(bind, to_exchange=to_exchange, durable=durable))

    def _global_parameter(self, entry: GlobalParameterEntry) -> None:
        self._broker.parameters.validate(GLOBAL, entry.name, entry.value)
        self._finally.append(partial(self._broker.parameters.put, GLOBAL, entry.name, entry.value))

    def _parameter(self, entry: ParameterEntry) -> None:
        vhost = self._broker.vhost(entry.vhost)
        if entry.component == OPERATOR_POLICY:
            policy = msgspec.convert(entry.value, Policy, strict=False)
            self._check_policy(entry.place, vhost, entry.name, policy, operator=True)
        elif vhost.parameters.of(entry.component).get(entry.name) != entry.value or entry.value is None:
            vhost.parameters.validate(entry.component, entry.name, entry.value)
            self._finally.append(partial(self._put_parameter, vhost, entry))

    def _put_parameter(self, vhost: VirtualHost, entry: ParameterEntry) -> None:
        """Links that each passed alone can still form a circle, and by now the rest of the import stands."""
        try:
            vhost.parameters.put(entry.component, entry.name, entry.value)
        except BrokerError as error:
            self._document.notice(entry.place, f"left out: {str(error).rstrip('.')}")

    def _policy(self, entry: PolicyEntry) -> None:
        policy = Policy(entry.pattern, entry.definition, entry.priority, entry.apply_to)
        self._check_policy(entry.place, self._broker.vhost(entry.vhost), entry.name, policy, operator=False)

    def _check_policy(self, place: str, vhost: VirtualHost, name: str, policy: Policy, *, operator: bool) -> None:
        if inert := validate_policy(name, policy, operator=operator, cluster=vhost.commits.directory):
            self._document.notice(place, f"{', '.join(inert)} {'have' if inert[1:] else 'has'} no effect in Tailrace")
        self._policies.setdefault(vhost.policies.operator if operator else vhost.policies.regular, {})[name] = policy
