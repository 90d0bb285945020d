"""Verbs for users, virtual hosts, permissions and limits."""

import sys

import click

from ..admin import AdminError, Json
from .verb import Run, Verbs, choose_columns, compact, parse_json

verbs = Verbs()

_VHOST_FACTS = "[--description TEXT] [--tags A,B] [--default-queue-type TYPE]"


def _read_password(given: str | None) -> str:
    if given is not None:
        return given
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, err=True))
    if password := sys.stdin.readline().rstrip("\r\n"):
        return password
    raise click.UsageError("Give the password as an argument, or on standard input.")


def _change_user(run: Run, user: str, body: Json) -> None:
    run.admin.get("users", user)  # PUT would create one that is missing.
    run.admin.call("PUT", "users", user, body=body)


@verbs("USER [PASSWORD] [--pre-hashed-password]")
def add_user(run: Run, user: str, password: str | None = None) -> None:
    """Create a user with no tags and no permissions. Without PASSWORD, it is read from standard input."""
    body = {"password_hash" if run.options["pre_hashed_password"] else "password": _read_password(password)}
    run.say(f'Adding user "{user}" ...')
    try:
        run.admin.get("users", user)
    except AdminError as error:
        if error.status != 404:
            raise
    else:
        raise AdminError(f'User "{user}" already exists.')
    run.admin.call("PUT", "users", user, body={**body, "tags": []})
    run.say(
        "Done. Don't forget to grant the user permissions to some virtual hosts! "
        "See 'tailrace ctl help set_permissions' to learn more."
    )


@verbs("USER")
def delete_user(run: Run, user: str) -> None:
    """Delete a user, and close their connections."""
    run.ask(f"Delete user {user!r}")
    run.say(f'Deleting user "{user}" ...')
    run.admin.call("DELETE", "users", user)


@verbs("USER [PASSWORD]")
def change_password(run: Run, user: str, password: str | None = None) -> None:
    """Set a user's password. Without PASSWORD, it is read from standard input."""
    body = {"password": _read_password(password)}
    run.say(f'Changing password for user "{user}" ...')
    _change_user(run, user, body)


@verbs("USER [PASSWORD]")
def authenticate_user(run: Run, user: str, password: str | None = None) -> None:
    """Fail unless this password logs the user in. Without PASSWORD, it is read from standard input."""
    body = {"password": _read_password(password)}
    run.say(f'Authenticating user "{user}" ...')
    run.admin.call("POST", "users", user, "authenticate", body=body)
    run.report(["Success"], {"result": "ok"})


@verbs("USER")
def clear_password(run: Run, user: str) -> None:
    """Leave a user with no password, so that only a certificate logs them in."""
    run.say(f'Clearing password for user "{user}" ...')
    _change_user(run, user, {"password_hash": ""})


@verbs("USER [TAG]...")
def set_user_tags(run: Run, user: str, *tags: str) -> None:
    """Replace a user's tags."""
    run.say(f'Setting tags for user "{user}" to [{", ".join(tags)}] ...')
    _change_user(run, user, {"tags": ",".join(tags)})


@verbs()
def list_users(run: Run) -> None:
    """List the users and their tags."""
    run.say("Listing users ...")
    run.table(({"user": user["name"], **user} for user in run.admin.get("users")), ["user", "tags"])


def _vhost_facts(run: Run) -> Json:
    return {key: run.options[key] for key in ("description", "tags", "default_queue_type")}


@verbs(f"VHOST {_VHOST_FACTS}")
def add_vhost(run: Run, vhost: str) -> None:
    """Create a virtual host, unless it exists."""
    run.say(f'Adding vhost "{vhost}" ...')
    run.admin.call("PUT", "vhosts", vhost, body=_vhost_facts(run))


@verbs(f"VHOST {_VHOST_FACTS}")
def update_vhost_metadata(run: Run, vhost: str) -> None:
    """Change a virtual host's description, tags or default queue type."""
    run.say(f'Updating metadata of vhost "{vhost}" ...')
    run.admin.get("vhosts", vhost)
    run.admin.call("PUT", "vhosts", vhost, body=_vhost_facts(run))


@verbs("VHOST")
def delete_vhost(run: Run, vhost: str) -> None:
    """Delete a virtual host with all that is in it."""
    run.ask(f"Delete virtual host {vhost!r} and all its messages")
    run.say(f'Deleting vhost "{vhost}" ...')
    run.admin.call("DELETE", "vhosts", vhost)


@verbs("[COLUMN]...")
def list_vhosts(run: Run, *asked: str) -> None:
    """List the virtual hosts."""
    columns = choose_columns(asked, "name", "tracing description tags default_queue_type cluster_state")
    run.say("Listing vhosts ...")
    run.table(run.admin.get("vhosts"), columns)


@verbs("[-p VHOST] USER CONFIGURE WRITE READ")
def set_permissions(run: Run, user: str, configure: str, write: str, read: str) -> None:
    """Let a user into a virtual host, with three patterns of the names that they may use."""
    run.say(f'Setting permissions for user "{user}" in vhost "{run.vhost}" ...')
    run.admin.call("PUT", "permissions", run.vhost, user, body={"configure": configure, "write": write, "read": read})


@verbs("USER CONFIGURE WRITE READ")
def set_permissions_globally(run: Run, user: str, configure: str, write: str, read: str) -> None:
    """As set_permissions, in every virtual host that there is."""
    run.say(f'Setting permissions for user "{user}" in all virtual hosts ...')
    body = {"configure": configure, "write": write, "read": read}
    for vhost in run.admin.get("vhosts", columns="name"):
        run.admin.call("PUT", "permissions", vhost["name"], user, body=body)


def _clear(run: Run, kind: str, user: str, *rest: str) -> None:
    """Having none to clear is no error, but a missing user or virtual host is."""
    run.admin.get("users", user)
    run.admin.get("vhosts", run.vhost)
    try:
        run.admin.call("DELETE", kind, run.vhost, user, *rest)
    except AdminError as error:
        if error.status != 404:
            raise


@verbs("[-p VHOST] USER")
def clear_permissions(run: Run, user: str) -> None:
    """Shut a user out of a virtual host."""
    run.say(f'Clearing permissions for user "{user}" in vhost "{run.vhost}" ...')
    _clear(run, "permissions", user)


@verbs("[-p VHOST]")
def list_permissions(run: Run) -> None:
    """List the permissions in a virtual host."""
    run.say(f'Listing permissions for vhost "{run.vhost}" ...')
    run.table(run.admin.get("vhosts", run.vhost, "permissions"), ["user", "configure", "write", "read"])


@verbs("USER")
def list_user_permissions(run: Run, user: str) -> None:
    """List a user's permissions."""
    run.say(f'Listing permissions for user "{user}" ...')
    run.table(run.admin.get("users", user, "permissions"), ["vhost", "configure", "write", "read"])


@verbs("[-p VHOST] USER EXCHANGE WRITE READ")
def set_topic_permissions(run: Run, user: str, exchange: str, write: str, read: str) -> None:
    """Limit the keys that a user may publish and bind with on a topic exchange."""
    run.say(f'Setting topic permissions on "{exchange}" for user "{user}" in vhost "{run.vhost}" ...')
    body = {"exchange": exchange, "write": write, "read": read}
    run.admin.call("PUT", "topic-permissions", run.vhost, user, body=body)


@verbs("[-p VHOST] USER [EXCHANGE]")
def clear_topic_permissions(run: Run, user: str, exchange: str | None = None) -> None:
    """Lift a user's limits on one topic exchange, or on all."""
    on = "" if exchange is None else f' on "{exchange}"'
    run.say(f'Clearing topic permissions{on} for user "{user}" in vhost "{run.vhost}" ...')
    _clear(run, "topic-permissions", user, *([] if exchange is None else [exchange]))


@verbs("[-p VHOST]")
def list_topic_permissions(run: Run) -> None:
    """List the topic permissions in a virtual host."""
    run.say(f'Listing topic permissions for vhost "{run.vhost}" ...')
    run.table(run.admin.get("vhosts", run.vhost, "topic-permissions"), ["user", "exchange", "write", "read"])


@verbs("USER")
def list_user_topic_permissions(run: Run, user: str) -> None:
    """List a user's topic permissions."""
    run.say(f'Listing topic permissions for user "{user}" ...')
    run.options["table_headers"] &= run.options["formatter"] != "table"  # rabbitmqctl prints none for this verb.
    run.table(run.admin.get("users", user, "topic-permissions"), ["vhost", "exchange", "write", "read"])


_USER_LIMITS = ("max-connections", "max-channels")
_VHOST_LIMITS = ("max-connections", "max-queues")


def _parse_limits(definition: str, keys: tuple[str, str]) -> Json:
    limits = parse_json(definition, "definition")
    if not isinstance(limits, dict) or any(key not in keys or type(value) is not int for key, value in limits.items()):
        raise click.UsageError(f"The definition must be an object with whole numbers for {' or '.join(keys)}.")
    return limits


def _list_limits(run: Run, kind: str, name: str | None) -> None:
    found = run.admin.get(f"{kind}-limits", *([] if name is None else [name]))
    if name is None:
        run.table(({kind: row[kind], "limits": compact(row["value"])} for row in found), [kind, "limits"])
    else:
        click.echo(compact(found[0]["value"] if found else {}))


@verbs("USER DEFINITION")
def set_user_limits(run: Run, user: str, definition: str) -> None:
    """Set max-connections or max-channels, given as a JSON object."""
    limits = _parse_limits(definition, _USER_LIMITS)
    run.say(f'Setting user limits to "{definition}" for user "{user}" ...')
    _change_user(run, user, {"limits": limits})


@verbs("USER LIMIT|all")
def clear_user_limits(run: Run, user: str, limit: str) -> None:
    """Lift one of a user's limits, or all."""
    which = "all limits" if limit == "all" else f'"{limit}" limit'
    run.say(f'Clearing {which} for user "{user}" ...')
    _change_user(run, user, {"limits": dict.fromkeys(_USER_LIMITS if limit == "all" else [limit], -1)})


@verbs("[--user USER | --global]")
def list_user_limits(run: Run) -> None:
    """List the limits of one user, or of all."""
    user = None if run.options["everywhere"] else run.options["user"]
    run.say("Listing limits for all users ..." if user is None else f'Listing limits for user "{user}" ...')
    _list_limits(run, "user", user)


@verbs("[-p VHOST] DEFINITION")
def set_vhost_limits(run: Run, definition: str) -> None:
    """Set max-connections or max-queues, given as a JSON object."""
    limits = _parse_limits(definition, _VHOST_LIMITS)
    run.say(f'Setting vhost limits to "{definition}" for vhost "{run.vhost}" ...')
    run.admin.call("PUT", "parameters", "vhost-limits", run.vhost, "limits", body={"value": limits})


@verbs("[-p VHOST]")
def clear_vhost_limits(run: Run) -> None:
    """Lift a virtual host's limits."""
    run.say(f'Clearing vhost "{run.vhost}" limits ...')
    for limit in _VHOST_LIMITS:
        run.admin.call("DELETE", "vhost-limits", run.vhost, limit)


@verbs("[-p VHOST | --global]")
def list_vhost_limits(run: Run) -> None:
    """List the limits of one virtual host, or of all."""
    vhost = None if run.options["everywhere"] else run.vhost
    run.say("Listing limits for all vhosts ..." if vhost is None else f'Listing limits for vhost "{vhost}" ...')
    _list_limits(run, "vhost", vhost)
