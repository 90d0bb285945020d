"""The exchange types. Each keeps an exchange's bindings in the index that suits it."""

# Compiled with mypyc.

import math
import zlib
from collections.abc import Callable
from typing import Final, Protocol

from mypy_extensions import i64

from ...protocol.amqp091.tables import Table, Value, raw_text
from ..errors import PreconditionFailedError
from .binding import Binding
from .hops import UPSTREAM_TYPE, may_pass


class Properties(Protocol):
    """The parts of a message, besides its keys, that a route can depend on."""

    @property
    def headers(self) -> Table | None: ...
    @property
    def message_id(self) -> object: ...
    @property
    def correlation_id(self) -> object: ...
    @property
    def timestamp(self) -> object: ...


class Probe:
    """One message on its way through the exchanges. It decodes its properties only if one of them asks."""

    def __init__(self, keys: list[str], decode: Callable[[], Properties] | None) -> None:
        self.keys = keys if len(keys) == 1 else list(dict.fromkeys(keys))
        self.inspected = False
        self._decode = decode
        self._properties: Properties | None = None

    def properties(self) -> Properties | None:
        if not self.inspected:
            self.inspected = True
            if self._decode is not None:
                self._properties = self._decode()
        return self._properties

    def headers(self) -> Table:
        properties = self.properties()
        headers = None if properties is None else properties.headers
        return {} if headers is None else headers


class Matcher:
    """A fanout, and the base of the other types. The constructor refuses invalid exchange arguments."""

    def __init__(self, arguments: Table) -> None:
        self.bindings: dict[str, Binding] = {}

    def add(self, binding: Binding) -> None:
        """Index a binding that is not there yet, or refuse it and change nothing."""
        self.bindings[binding.id] = binding

    def remove(self, binding: Binding) -> None:
        del self.bindings[binding.id]

    def match(self, probe: Probe) -> list[Binding]:
        return list(self.bindings.values())


class Direct(Matcher):
    def __init__(self, arguments: Table) -> None:
        super().__init__(arguments)
        self._by_key: dict[str, dict[str, Binding]] = {}

    def add(self, binding: Binding) -> None:
        super().add(binding)
        self._by_key.setdefault(binding.key, {})[binding.id] = binding

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        same_key = self._by_key[binding.key]
        del same_key[binding.id]
        if not same_key:
            del self._by_key[binding.key]

    def match(self, probe: Probe) -> list[Binding]:
        found: list[Binding] = []
        for key in probe.keys:
            same_key = self._by_key.get(key)
            if same_key is not None:
                found.extend(same_key.values())
        return found


class _Node:
    """A place in the tree of topic patterns, reached by the words that lead to it."""

    def __init__(self, repeats: bool) -> None:
        self.repeats = repeats  # Reached by `#`, so it takes any further word.
        self.children: dict[str, _Node] = {}
        self.bindings: dict[str, Binding] = {}
        self.step = 0
        self.taken_at = 0


class Topic(Matcher):
    """Walks all patterns at once, a word at a time.

    A step enters a node at most once, so patterns such as `#.a.#.a.#` cost no more than their length for each word.
    """

    def __init__(self, arguments: Table) -> None:
        super().__init__(arguments)
        self._root = _Node(False)
        self._step = 0

    def add(self, binding: Binding) -> None:
        super().add(binding)
        node = self._root
        for word in _words(binding.key):
            if word not in node.children:
                node.children[word] = _Node(word == "#")
            node = node.children[word]
        node.bindings[binding.id] = binding

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        words = _words(binding.key)
        path = [self._root]
        for word in words:
            path.append(path[-1].children[word])
        del path[-1].bindings[binding.id]
        while words and not path[-1].bindings and not path[-1].children:
            path.pop()
            del path[-1].children[words.pop()]

    def match(self, probe: Probe) -> list[Binding]:
        found: list[Binding] = []
        first_step = self._step + 1
        for key in probe.keys:
            self._step += 1
            nodes: list[_Node] = []
            self._enter(self._root, nodes)
            for word in _words(key):
                self._step += 1
                following: list[_Node] = []
                for node in nodes:
                    if node.repeats:
                        self._enter(node, following)
                    if node.children:
                        self._enter(node.children.get(word), following)
                        self._enter(node.children.get("*"), following)
                nodes = following
            for node in nodes:
                if node.taken_at < first_step:  # Otherwise an earlier key of this message has matched it.
                    node.taken_at = self._step
                    found.extend(node.bindings.values())
        return found

    def _enter(self, node: _Node | None, nodes: list[_Node]) -> None:
        while node is not None and node.step != self._step:
            node.step = self._step
            nodes.append(node)
            node = node.children.get("#")  # It may match no word at all.


def _words(key: str) -> list[str]:
    return key.split(".") if key else []


_MATCH_MODES: Final = ("all", "any", "all-with-x", "any-with-x")


class _HeaderRule:
    def __init__(self, binding: Binding) -> None:
        mode = binding.arguments.get("x-match", "all")
        if not isinstance(mode, str) or mode not in _MATCH_MODES:
            raise PreconditionFailedError(
                f"Invalid x-match field value {mode!r}; expected all, any, all-with-x, or any-with-x"
            )
        with_x = mode.endswith("-with-x")
        self.binding = binding
        self.needs_all = mode.startswith("all")
        self.wanted: Table = {
            name: value
            for name, value in binding.arguments.items()
            if name not in ("x-match", "x-bound-from") and (with_x or not name.startswith("x-"))
        }
        self.clues = [_clue(name, value) for name, value in self.wanted.items()]
        """A message can match only if it has one of these. Every message has None."""

    def accepts(self, headers: Table) -> bool:
        for name, value in self.wanted.items():
            met = name in headers and (value is None or _same(value, headers[name]))
            if met != self.needs_all:
                return met
        return self.needs_all


def _same(left: object, right: object) -> bool:
    """Compare as RabbitMQ does: by value across types, with text equal to its bytes and true unequal to 1."""
    if isinstance(left, bytes) or isinstance(right, bytes):
        return isinstance(left, (str, bytes)) and isinstance(right, (str, bytes)) and _raw(left) == _raw(right)
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def _raw(value: object) -> bytes:
    return value if isinstance(value, bytes) else raw_text(str(value))


def _clue(name: str, value: object) -> object:
    """What a header is indexed by. Values that are the `_same` give equal clues, and the name stands for any value."""
    if isinstance(value, (str, bytes)):
        return name, _raw(value)
    return (name, value) if isinstance(value, (int, float)) else name


class Headers(Matcher):
    """Tries only the rules that one of the message's headers leads to."""

    def __init__(self, arguments: Table) -> None:
        super().__init__(arguments)
        self._rules: dict[str, _HeaderRule] = {}
        self._by_clue: dict[object, dict[_HeaderRule, None]] = {}

    def add(self, binding: Binding) -> None:
        rule = self._rules[binding.id] = _HeaderRule(binding)
        super().add(binding)
        if rule.needs_all:  # Any one clue will do, so take the one that the fewest rules share.
            rule.clues = [min(rule.clues, key=self._crowding)] if rule.clues else [None]
        for clue in rule.clues:
            self._by_clue.setdefault(clue, {})[rule] = None

    def _crowding(self, clue: object) -> int:
        return len(self._by_clue.get(clue, ()))

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        rule = self._rules.pop(binding.id)
        for clue in rule.clues:
            del self._by_clue[clue][rule]
            if not self._by_clue[clue]:
                del self._by_clue[clue]

    def match(self, probe: Probe) -> list[Binding]:
        headers = probe.headers()
        rules: dict[_HeaderRule, None] = {}
        self._gather(None, rules)
        for name, value in headers.items():
            self._gather(name, rules)
            self._gather(_clue(name, value), rules)
        return [rule.binding for rule in rules if rule.accepts(headers)]

    def _gather(self, clue: object, rules: dict[_HeaderRule, None]) -> None:
        found = self._by_clue.get(clue)
        if found is not None:
            rules.update(found)


_HASHED_PROPERTIES: Final = ("correlation_id", "message_id", "timestamp")
_WORD_MASK: Final = 0xFFFF_FFFF


class _Share:
    def __init__(self, binding: Binding) -> None:
        if not (binding.key.isascii() and binding.key.removeprefix("-").isdigit()):
            raise PreconditionFailedError(f'The binding key must be an integer: "{binding.key}"')
        if int(binding.key) < 1:
            raise PreconditionFailedError("The binding key must be greater than 0")
        self.binding = binding
        self.weight = float(binding.key)
        self.seed = _mix(zlib.crc32(_raw(binding.destination), int(binding.to_exchange)))


def _mix(word: i64) -> i64:
    word = ((word >> 16) ^ word) * 0x45D9F3B & _WORD_MASK
    word = ((word >> 16) ^ word) * 0x45D9F3B & _WORD_MASK
    return (word >> 16) ^ word


class ConsistentHash(Matcher):
    """Weighted rendezvous hashing: every destination draws a lot for the key, and the best one wins.

    The result does not depend on the order of binding, so it survives a restart, and removing a destination moves only
    that destination's keys.
    """

    def __init__(self, arguments: Table) -> None:
        super().__init__(arguments)
        header: Value = arguments.get("hash-header")
        name: Value = arguments.get("hash-property")
        if header is not None and name is not None:
            raise PreconditionFailedError("hash-header and hash-property are mutually exclusive")
        if name is not None and name not in _HASHED_PROPERTIES:
            raise PreconditionFailedError(f"Unsupported property: {name!s}")
        self._header = None if header is None else str(header)
        self._property = None if name is None else str(name)
        self._shares: dict[str, _Share] = {}

    def add(self, binding: Binding) -> None:
        self._shares[binding.id] = _Share(binding)
        super().add(binding)

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        del self._shares[binding.id]

    def match(self, probe: Probe) -> list[Binding]:
        value: object = probe.keys[0]
        if self._header is not None:
            value = probe.headers().get(self._header)
        elif self._property is not None:
            value = getattr(probe.properties(), self._property, None)
        hashed = _mix(zlib.crc32(_raw(value)))
        winner: Binding | None = None
        best = 0.0
        for share in self._shares.values():
            score = share.weight / -math.log((float(_mix(hashed ^ share.seed)) + 0.5) / 4294967296.0)
            if score > best:
                winner = share.binding
                best = score
        return [] if winner is None else [winner]


class FederationUpstream(Matcher):
    """A fanout to a downstream's link queue. It withholds what has been there already, or has come far enough."""

    def __init__(self, arguments: Table) -> None:
        super().__init__(arguments)
        hops = arguments.get("x-max-hops", 1)
        if not isinstance(hops, int):
            raise PreconditionFailedError("x-max-hops must be an integer")
        self._hops_max = int(hops)
        self._name = arguments.get("x-downstream-name")
        self._vhost = arguments.get("x-downstream-vhost")

    def match(self, probe: Probe) -> list[Binding]:
        return super().match(probe) if may_pass(probe.headers(), self._hops_max, self._name, self._vhost) else []


EXCHANGE_TYPES: Final[dict[str, type[Matcher]]] = {
    "direct": Direct,
    "fanout": Matcher,
    "headers": Headers,
    "topic": Topic,
    "x-consistent-hash": ConsistentHash,
    UPSTREAM_TYPE: FederationUpstream,
}
