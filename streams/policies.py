"""Policies and operator policies: settings for the queues, streams and exchanges whose names match a pattern."""

import logging
from typing import Any, NamedTuple

import msgspec

from ..protocol.amqp091 import tables
from .commit import Committer
from .equivalence import require_name
from .errors import NotFoundError, PreconditionFailedError
from .patterns import Matcher, compile_pattern
from .policy_keys import APPLY_TO, INERT_KEYS, OPERATOR_KEYS, POLICY_KEYS
from .replication import Directory
from .table import Table
from .watchers import Watchers

logger = logging.getLogger(__name__)


class Policy(msgspec.Struct, frozen=True, rename={"apply_to": "apply-to"}):
    pattern: str
    definition: dict[str, Any]
    priority: int = 0
    apply_to: str = "all"


class Effective(NamedTuple):
    """What holds for one object.

    Attributes:
        policy: The name of the policy that applies.
        operator_policy: The name of the operator policy that applies.
        definition: What those two set, together.
        values: That and the object's own arguments, together, under the policy's keys (`max-length`, without `x-`).
    """

    policy: str | None
    operator_policy: str | None
    definition: tables.Table
    values: tables.Table


def validate_policy(
    name: str, policy: Policy, *, operator: bool = False, cluster: Directory | None = None
) -> list[str]:
    """Refuse an invalid policy. Return the keys in it that have no effect here."""
    require_name("policy", name)
    compile_pattern(policy.pattern)
    if policy.apply_to not in APPLY_TO:
        raise PreconditionFailedError(f"apply-to '{policy.apply_to}' unrecognised; use one of {', '.join(APPLY_TO)}")
    if abs(policy.priority) >= 2**63:
        raise PreconditionFailedError("the priority does not fit in 64 bits")
    if not policy.definition:
        raise PreconditionFailedError("no policy provided: the definition is empty")
    inert = sorted(policy.definition.keys() & INERT_KEYS)
    for key, value in policy.definition.items():
        if key in inert:
            tables.encode_table({key: value})
            continue
        rule = POLICY_KEYS.get(key)
        if rule is None or (operator and not rule.limit and key not in OPERATOR_KEYS):
            raise PreconditionFailedError(f"'{key}' is not a recognised {'operator ' * operator}policy setting")
        try:
            rule.check(value)
        except PreconditionFailedError as error:
            raise PreconditionFailedError(f"invalid policy setting '{key}': {error}") from None
    if sum(key.startswith("federation-upstream") for key in policy.definition) > 1:
        raise PreconditionFailedError("a policy takes only one of federation-upstream, -set and -pattern")
    if cluster is not None:
        for key in ("initial-cluster-size", "target-group-size"):
            cluster.require_replicas(policy.definition.get(key))
    return inert


class PolicySet:
    """The policies of one rank, users' or operators'."""

    def __init__(self, commits: Committer, table: str, watchers: Watchers[[]], *, operator: bool) -> None:
        rows = Table(commits, table, Policy)
        self.policies = {name: policy for (name,), policy in rows.load().items()}
        self._commits = commits
        self._rows = rows
        self._watchers = watchers
        self._operator = operator
        self._ranked: list[tuple[str, Policy, Matcher]] = []
        self._rank()

    def get(self, name: str) -> Policy:
        if name not in self.policies:
            raise NotFoundError(f"no {'operator ' * self._operator}policy '{name}'")
        return self.policies[name]

    def put(self, name: str, policy: Policy) -> None:
        if inert := validate_policy(name, policy, operator=self._operator, cluster=self._commits.directory):
            logger.warning("These keys of policy %r have no effect in Tailrace: %s.", name, ", ".join(inert))
        self.put_all({name: policy})

    def put_all(self, policies: dict[str, Policy]) -> None:
        """Set policies that have passed `validate_policy`. Every object is matched again once, not once for each."""
        for name, policy in policies.items():
            self._rows.put((name,), policy)
        self.policies |= policies
        self._rank()
        self._watchers.notify()

    def remove(self, name: str) -> None:
        self.get(name)
        self._rows.remove((name,))
        del self.policies[name]
        self._rank()
        self._watchers.notify()

    def drop(self) -> None:
        for name in self.policies:
            self._rows.remove((name,))

    def best(self, kind: str, name: str) -> tuple[str | None, tables.Table]:
        """Return the one policy that applies to an object, and those of its settings that suit the kind."""
        for policy_name, policy, matches in self._ranked:
            if kind in APPLY_TO[policy.apply_to] and matches(name):
                settings = policy.definition.items()
                return policy_name, {k: v for k, v in settings if k in POLICY_KEYS and kind in POLICY_KEYS[k].kinds}
        return None, {}

    def _rank(self) -> None:
        ordered = sorted(self.policies.items(), key=lambda item: (-item[1].priority, item[0]))
        self._ranked = [(name, policy, compile_pattern(policy.pattern)) for name, policy in ordered]


class Policies:
    """A virtual host's policies. `watchers` are told after every change, and then ask `effective` again."""

    def __init__(self, commits: Committer, vhost_name: str) -> None:
        self.watchers: Watchers[[]] = Watchers()
        self.regular = PolicySet(commits, f"policies:{vhost_name}", self.watchers, operator=False)
        self.operator = PolicySet(commits, f"operator_policies:{vhost_name}", self.watchers, operator=True)

    def effective(self, kind: str, name: str, arguments: tables.Table) -> Effective:
        """Resolve the settings of an `exchange`, a `classic` or `quorum` queue or a `stream`, given valid arguments."""
        policy, chosen = self.regular.best(kind, name)
        operator_policy, imposed = self.operator.best(kind, name)
        definition = dict(chosen)
        for key, value in imposed.items():
            definition[key] = _lower(value, definition.get(key)) if POLICY_KEYS[key].limit else value
        values = dict(definition)
        prefix = "" if kind == "exchange" else "x-"
        for argument, value in arguments.items():
            key = argument.removeprefix(prefix)
            if not argument.startswith(prefix) or (rule := POLICY_KEYS.get(key)) is None or kind not in rule.kinds:
                continue
            if key.startswith("federation-"):
                continue  # A link uses the upstream's credentials, so only a policy maker may start one.
            if kind in rule.policy_wins and key in chosen:
                continue
            if rule.limit:
                values[key] = _lower(value, definition.get(key))
            elif key not in imposed:
                values[key] = value
        return Effective(policy, operator_policy, definition, values)

    def drop(self) -> None:
        """Remove everything that is stored, because the virtual host is deleted."""
        self.regular.drop()
        self.operator.drop()


def _lower(limit: tables.Value, other: tables.Value) -> tables.Value:
    """A negative limit means none."""
    if isinstance(limit, int) and isinstance(other, int) and other >= 0 and (limit < 0 or other < limit):
        return other
    return limit
