"""The parameters `federation-upstream` and `federation-upstream-set`, and which upstreams a policy selects."""

from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal

import msgspec

from ....streams.errors import PreconditionFailedError
from ....streams.parameters import Parameters
from ....streams.patterns import compile_pattern
from ..definitions import RECONNECT_SECONDS, AckMode, Count, Definition, Prefetch, Seconds, Uris, check_names, read

UPSTREAM: Final = "federation-upstream"
UPSTREAM_SET: Final = "federation-upstream-set"
UPSTREAM_PATTERN: Final = "federation-upstream-pattern"


class Upstream(Definition, kw_only=True):
    uri: Uris
    exchange: str | None = None
    queue: str | None = None
    consumer_tag: str | None = None
    prefetch_count: Prefetch | None = None
    reconnect_delay: Seconds = RECONNECT_SECONDS
    ack_mode: AckMode = "on-confirm"
    trust_user_id: bool = False
    max_hops: Annotated[int, msgspec.Meta(ge=1, le=2**15 - 1)] = 1
    expires: Count | None = None
    message_ttl: Count | None = None
    queue_type: Literal["classic", "quorum"] = "classic"
    ha_policy: str | None = None
    resource_cleanup_mode: Literal["default", "never"] = "default"
    bind_nowait: bool = False
    channel_use_mode: Literal["multiple", "single"] = "multiple"


def read_upstream(value: Any) -> Upstream:
    upstream = read(value, Upstream)
    check_names(upstream.exchange, upstream.queue, upstream.consumer_tag)
    return upstream


def read_set(value: Any) -> list[tuple[str, dict[str, Any]]]:
    """Each member's upstream, and the keys that it overrides."""
    members = []
    for item in read(value, list[dict[str, Any]]):
        if not isinstance(name := item.get("upstream"), str):
            raise PreconditionFailedError("Validation failed: each member of a set names its upstream")
        overrides = {key: each for key, each in item.items() if key != "upstream"}
        read_upstream({"uri": "amqp://", **overrides})
        members.append((name, overrides))
    return members


def selected(parameters: Parameters, policy: Mapping[str, object]) -> list[tuple[str, Upstream, str | None]]:
    """The upstreams that a policy's definition names and that exist, each with the user as whom its links act."""
    known, sets = parameters.of(UPSTREAM), parameters.of(UPSTREAM_SET)
    members: list[tuple[str, dict[str, Any]]] = []
    set_name, set_setter = str(policy.get(UPSTREAM_SET)), None
    if UPSTREAM in policy:
        members = [(str(policy[UPSTREAM]), {})]
    elif UPSTREAM_PATTERN in policy:
        members = [(name, {}) for name in filter(compile_pattern(str(policy[UPSTREAM_PATTERN])), known)]
    elif set_name == "all":
        members = [(name, {}) for name in known]
    elif UPSTREAM_SET in policy and set_name in sets:
        members, set_setter = read_set(sets[set_name]), parameters.setters[UPSTREAM_SET, set_name]
    # A set can point an upstream anywhere, so it must not borrow the rights of whoever set that.
    return [
        (name, read_upstream(known[name] | overrides), set_setter or parameters.setters[UPSTREAM, name])
        for name, overrides in members
        if name in known
    ]
