"""Waiting for a cluster to do what it was asked, for `tailrace cluster` and `tailrace ctl`."""

import time
from collections.abc import Callable
from typing import Final

from .admin import Admin, AdminError, Json

_POLL_SECONDS: Final = 0.1


def wait_until(admin: Admin, seconds: float, unfinished: Callable[[Json], object]) -> Json:
    """Poll the status until `unfinished` gives nothing. Connections break while leaders move."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            found: Json = admin.get("cluster")
            if not (problem := unfinished(found)):
                return found
        except AdminError as error:
            if error.status not in (0, 503):
                raise
            problem = str(error).rstrip(".")
        if time.monotonic() >= deadline:
            raise AdminError(f"After {seconds:g} s: {problem}. The cluster carries on; see `tailrace cluster status`.")
        time.sleep(_POLL_SECONDS)


def drain_node(admin: Admin, node: str, seconds: float) -> None:
    def unfinished(found: Json) -> str | None:
        return next((f"{node} leads store {each['store']}" for each in found["stores"] if each["leader"] == node), None)

    admin.call("PUT", "cluster", "nodes", node, "drain")
    wait_until(admin, seconds, unfinished)
