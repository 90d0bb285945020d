"""Users and their limits."""

import msgspec
from starlette.responses import Response

from ....streams.access.accounts import Account
from ....streams.access.passwords import RABBITMQ_DEFAULT, parse_hash
from ....streams.errors import AccessRefusedError
from ...definitions.document import split_tags
from ..call import Call, Json
from ..guards import check_password, check_rights
from ..listing import Listing, rows
from ..replies import bad_request, created_or_changed
from ..routes import ADMINISTER, SEE, Route


class UserBody(msgspec.Struct):
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tags: str | list[str] | None = None
    limits: dict[str, int] | None = None


class LimitBody(msgspec.Struct):
    value: int


class _Password(msgspec.Struct):
    password: str


class _Names(msgspec.Struct):
    users: list[str]


def show_user(account: Account) -> Json:
    return {
        "name": account.name,
        "password_hash": account.password.text,
        "hashing_algorithm": account.password.algorithm,
        "tags": account.tags,
        "limits": account.limits,
    }


def accounts(call: Call) -> list[Account]:
    """The user in the path, or else all, by name."""
    stored = call.broker.access.accounts
    return [stored.get(call["user"])] if "user" in call.parts else [stored.users[name] for name in sorted(stored.users)]


def _list(call: Call) -> Listing[Account]:
    return Listing(accounts(call), show_user)


def _list_without_permissions(call: Call) -> Listing[Account]:
    return Listing((account for account in accounts(call) if not account.permissions), show_user)


def _get(call: Call) -> Json:
    return show_user(accounts(call)[0])


async def _put(call: Call) -> Response:
    body = call.body(UserBody)
    stored = call.broker.access.accounts
    if body.password is not None and body.password_hash is not None:
        raise bad_request("Give password or password_hash, not both.")
    password = None
    if body.password is not None:
        password = await stored.hash_password(body.password)
        check_rights(call)
    elif body.password_hash is not None:
        password = parse_hash(body.password_hash, body.hashing_algorithm or RABBITMQ_DEFAULT)
    existed = call["user"] in stored.users
    stored.put_user(call["user"], password, None if body.tags is None else split_tags(body.tags), body.limits)
    return created_or_changed(existed)


async def _authenticate(call: Call) -> None:
    try:
        await check_password(call.request, call.broker.access, call["user"], call.body(_Password).password.encode())
    except AccessRefusedError:  # As a 401 it would be about the caller's own login.
        raise bad_request(f"Failed to authenticate user '{call['user']}'.") from None


def _delete(call: Call) -> None:
    call.broker.access.accounts.delete_user(call["user"])


def _delete_many(call: Call) -> None:
    stored = call.broker.access.accounts
    for name in stored.users.keys() & call.body(_Names).users:
        stored.delete_user(name)


def _whoami(call: Call) -> Json:
    return {"name": call.user.name, "tags": call.user.tags, "is_internal_user": isinstance(call.user, Account)}


def _list_limits(call: Call) -> Listing[Json]:
    return rows({"user": account.name, "value": account.limits} for account in accounts(call) if account.limits)


def _set_limit(call: Call) -> None:
    call.broker.access.accounts.set_limits(call["user"], {call["limit"]: call.body(LimitBody).value})


def _clear_limit(call: Call) -> None:
    call.broker.access.accounts.set_limits(call["user"], {call["limit"]: None})


ROUTES = [
    Route("GET", "/api/whoami", SEE, _whoami),
    Route("GET", "/api/users", ADMINISTER, _list),
    Route("GET", "/api/users/without-permissions", ADMINISTER, _list_without_permissions),
    Route("POST", "/api/users/bulk-delete", ADMINISTER, _delete_many),
    Route("GET", "/api/users/{user}", ADMINISTER, _get),
    Route("PUT", "/api/users/{user}", ADMINISTER, _put),
    Route("DELETE", "/api/users/{user}", ADMINISTER, _delete),
    Route("POST", "/api/users/{user}/authenticate", ADMINISTER, _authenticate),
    Route("GET", "/api/user-limits", ADMINISTER, _list_limits),
    Route("GET", "/api/user-limits/{user}", ADMINISTER, _list_limits),
    Route("PUT", "/api/user-limits/{user}/{limit}", ADMINISTER, _set_limit),
    Route("DELETE", "/api/user-limits/{user}/{limit}", ADMINISTER, _clear_limit),
]
