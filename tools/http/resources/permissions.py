"""Permissions and topic permissions."""

import msgspec
from starlette.responses import Response

from ....streams.access.accounts import Permission, TopicPermission
from ....streams.errors import NotFoundError
from ...definitions.exporter import show_permissions, show_topic_permissions
from ..call import Call, Json
from ..listing import Listing, rows
from ..replies import created_or_changed
from ..routes import ADMINISTER, Route
from .users import accounts


class _TopicBody(msgspec.Struct):
    exchange: str
    write: str
    read: str


def _selected(call: Call, *, topics: bool) -> list[Json]:
    vhosts = {vhost.name for vhost in call.vhosts}
    show = show_topic_permissions if topics else show_permissions
    return [row for account in accounts(call) for row in show(account) if row["vhost"] in vhosts]


def _existing(call: Call, *, topics: bool) -> list[Json]:
    if not (found := _selected(call, topics=topics)):
        raise NotFoundError(f"user '{call['user']}' has no {'topic ' * topics}permissions in vhost '{call['vhost']}'")
    return found


def _list(call: Call) -> Listing[Json]:
    return rows(_selected(call, topics=False))


def _get(call: Call) -> Json:
    return _existing(call, topics=False)[0]


def _put(call: Call) -> Response:
    existed = bool(_selected(call, topics=False))
    call.broker.access.accounts.set_permission(call["user"], call.vhost.name, call.body(Permission))
    return created_or_changed(existed)


def _delete(call: Call) -> None:
    _existing(call, topics=False)
    call.broker.access.accounts.clear_permission(call["user"], call.vhost.name)


def _list_topics(call: Call) -> Listing[Json]:
    return rows(_selected(call, topics=True))


def _get_topics(call: Call) -> list[Json]:
    return _existing(call, topics=True)


def _put_topic(call: Call) -> Response:
    body = call.body(_TopicBody)
    existed = any(row["exchange"] == body.exchange for row in _selected(call, topics=True))
    permission = TopicPermission(body.write, body.read)
    call.broker.access.accounts.set_topic_permission(call["user"], call.vhost.name, body.exchange, permission)
    return created_or_changed(existed)


def _delete_topics(call: Call) -> None:
    _existing(call, topics=True)
    call.broker.access.accounts.clear_topic_permissions(call["user"], call.vhost.name, call.parts.get("exchange"))


ROUTES = [
    Route("GET", "/api/permissions", ADMINISTER, _list),
    Route("GET", "/api/users/{user}/permissions", ADMINISTER, _list),
    Route("GET", "/api/vhosts/{vhost}/permissions", ADMINISTER, _list),
    Route("GET", "/api/permissions/{vhost}/{user}", ADMINISTER, _get),
    Route("PUT", "/api/permissions/{vhost}/{user}", ADMINISTER, _put),
    Route("DELETE", "/api/permissions/{vhost}/{user}", ADMINISTER, _delete),
    Route("GET", "/api/topic-permissions", ADMINISTER, _list_topics),
    Route("GET", "/api/users/{user}/topic-permissions", ADMINISTER, _list_topics),
    Route("GET", "/api/vhosts/{vhost}/topic-permissions", ADMINISTER, _list_topics),
    Route("GET", "/api/topic-permissions/{vhost}/{user}", ADMINISTER, _get_topics),
    Route("PUT", "/api/topic-permissions/{vhost}/{user}", ADMINISTER, _put_topic),
    Route("DELETE", "/api/topic-permissions/{vhost}/{user}", ADMINISTER, _delete_topics),
    Route("DELETE", "/api/topic-permissions/{vhost}/{user}/{exchange}", ADMINISTER, _delete_topics),
]
