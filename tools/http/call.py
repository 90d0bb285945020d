"""What a handler is given."""

import codecs
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from starlette.requests import Request

from ...amqp_bridge.session import Session
from ...streams.access import Kind, Right, User
from ...streams.broker import Broker
from ...streams.errors import NotFoundError
from ...streams.vhost import VirtualHost
from .replies import bad_request
from .routes import Route

if TYPE_CHECKING:
    from .server import HttpApi


class Call:
    """One request. `call["queue"]` is the decoded part of the path that stands for `{queue}`."""

    user: User  # Absent on a public route.

    def __init__(self, api: HttpApi, request: Request, route: Route, parts: dict[str, str]) -> None:
        self.api = api
        self.broker: Broker = api.broker
        self.request = request
        self.query = request.query_params
        self.route = route
        self.parts = parts
        self.raw_body = b""

    def __getitem__(self, part: str) -> str:
        return self.parts[part]

    def body[T](self, shape: type[T]) -> T:
        """Decode the JSON body. As in RabbitMQ, "true" and "5" pass for true and 5, and no body for `{}`."""
        try:
            return msgspec.json.decode(self.raw_body.removeprefix(codecs.BOM_UTF8) or b"{}", type=shape, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise bad_request(f"The body is not the JSON that this call takes: {error}") from None

    def option[T](self, name: str, default: T) -> T:
        """Return a query parameter, as the type of `default`."""
        if not (text := self.query.get(name)):
            return default
        try:
            return msgspec.convert(text, type(default), strict=False)
        except msgspec.ValidationError as error:
            raise bad_request(f"The query parameter {name} is invalid: {error}") from None

    def may_enter(self, vhost: str) -> bool:
        tag = self.route.rule.entry.value
        return self.user.may_enter(vhost) or (tag is not None and self.user.has_tag(tag))

    @cached_property
    def vhost(self) -> VirtualHost:
        if (vhost := self.broker.vhosts.get(self["vhost"])) is None:
            raise NotFoundError(f"no vhost '{self['vhost']}'")
        return vhost

    @cached_property
    def session(self) -> Session:
        """It declares nothing exclusive, so it needs no closing."""
        return self.api.bridge.session(self.vhost, self.user)

    @property
    def vhosts(self) -> list[VirtualHost]:
        """The virtual host in the path, or else all that the user may see through this route, by name."""
        if "vhost" in self.parts:
            return [self.vhost]
        return [vhost for name, vhost in sorted(self.broker.vhosts.items()) if self.may_enter(name)]

    def check(self, right: Right, kind: Kind, name: str) -> None:
        self.broker.access.check(self.user, self["vhost"], right, kind, name)


Json = dict[str, Any]
