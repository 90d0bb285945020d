"""Federation's common case in one step: an upstream, and a policy that uses it.

Only one policy applies to an exchange or queue. So upstreams with the same pattern share a policy, through a set of
the same name, and a pattern is refused if it would hide another policy or be hidden by one.
"""

import hashlib
from typing import Any, Final

from ....streams.access import User
from ....streams.errors import PreconditionFailedError
from ....streams.patterns import compile_pattern
from ....streams.policies import Policy, validate_policy
from ....streams.policy_keys import QUEUES
from ....streams.vhost import VirtualHost
from .upstream import UPSTREAM, UPSTREAM_SET

_PREFIX: Final = "federate "


def add_upstream(vhost: VirtualHost, name: str, value: Any, apply_to: str, pattern: str, user: User) -> None:
    """`apply_to` is `exchanges` or `queues`."""
    short = pattern if len(pattern.encode()) < 200 else hashlib.sha256(pattern.encode()).hexdigest()
    shared = f"{_PREFIX}{apply_to} {short}"
    policy, parameters = Policy(pattern, {UPSTREAM_SET: shared}, 0, apply_to), vhost.parameters
    validate_policy(shared, policy)
    parameters.validate(UPSTREAM, name, value, user)
    if name in parameters.of(UPSTREAM):
        raise PreconditionFailedError(f"there is already an upstream named '{name}': remove it first")
    matches = compile_pattern(pattern)
    if apply_to == "exchanges":
        governed = [(each.name, each.policy) for each in vhost.router.exchanges.values() if not each.internal]
    else:
        governed = [(each.name, each.effective.policy) for each in vhost.destinations.values() if each.kind in QUEUES]
    for subject, other in governed:
        if other not in (None, shared) and matches(subject):
            raise PreconditionFailedError(
                f"'{subject}' already has the policy '{other}', and only one policy applies to it: use a pattern that "
                "leaves it out, or set an upstream parameter and name it in that policy"
            )
    parameters.put(UPSTREAM, name, value, user)
    parameters.put(UPSTREAM_SET, shared, [*parameters.of(UPSTREAM_SET).get(shared, []), {"upstream": name}], user)
    if shared not in vhost.policies.regular.policies:
        vhost.policies.regular.put(shared, policy)


def remove_upstream(vhost: VirtualHost, name: str, user: User) -> None:
    parameters = vhost.parameters
    parameters.remove(UPSTREAM, name)
    for shared, members in list(parameters.of(UPSTREAM_SET).items()):
        others = [member for member in members if member["upstream"] != name]
        if not shared.startswith(_PREFIX) or others == members:
            continue
        if others:
            parameters.put(UPSTREAM_SET, shared, others, user)
        else:
            parameters.remove(UPSTREAM_SET, shared)
            if shared in vhost.policies.regular.policies:
                vhost.policies.regular.remove(shared)
