"""The few calls of etcd's v3 API that a cluster needs, through its JSON gateway.

The gateway writes bytes as base64 and 64-bit numbers as text, and leaves out a field that has its default value.
"""

import ssl
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, NamedTuple, Protocol

import httpx
import trio

from .errors import ClusterError, EtcdError

_GRPC_UNAUTHENTICATED: Final = 16
_LOGIN_SECONDS: Final = 5.0
"""etcd checks a password with bcrypt, which is slow on purpose."""


class Entry(NamedTuple):
    value: bytes
    revision: int
    """When it was last written."""


class Reading(NamedTuple):
    revision: int
    entries: dict[str, Entry]


class Agreement(Protocol):
    """A cluster's keys. Any call may raise `EtcdError`. A simulator passes its own."""

    async def read(self) -> Reading:
        """Every key, with every write that ended before the call."""

    async def swap(
        self, expected: Mapping[str, int], writes: Mapping[str, bytes | None], lease: int = 0
    ) -> tuple[bool, Reading]:
        """Write, or with None delete, if each expected key has that revision (0: is missing). Then read."""

    async def grant(self, seconds: int) -> int:
        """A lease. The keys that are written with it go when it lapses."""

    async def renew(self, lease: int) -> bool:
        """False if it has lapsed."""

    async def revoke(self, lease: int) -> None: ...

    async def watch(self, changed: Callable[[], object]) -> None:
        """Call `changed` as the watch begins and after writes, until the connection ends."""


class Etcd:
    """An `Agreement` on the keys under `prefix`. After a failed call, the next goes to the next URL."""

    def __init__(
        self,
        urls: Sequence[str],
        prefix: str,
        seconds: float,
        tls: ssl.SSLContext | None = None,
        login: tuple[str, str] | None = None,
    ) -> None:
        self._urls = list(urls)
        self._prefix = prefix.rstrip("/") + "/"
        # A range ends before its last key, and "0" follows "/".
        self._range = {"key": _text(self._prefix.encode()), "range_end": _text(self._prefix[:-1].encode() + b"0")}
        self._seconds = seconds
        self._login = login
        self._headers: dict[str, str] = {}
        verify = tls or any(url.startswith("https:") for url in urls)  # Loading the system's authorities is slow.
        self._http = httpx.AsyncClient(verify=verify, timeout=None, trust_env=False)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def read(self) -> Reading:
        reply = await self._call("kv/range", self._range)
        return self._reading(reply, reply)

    async def swap(
        self, expected: Mapping[str, int], writes: Mapping[str, bytes | None], lease: int = 0
    ) -> tuple[bool, Reading]:
        compare = [
            {"key": self._key(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision}
            for key, revision in expected.items()
        ]
        steps = [
            {"request_delete_range": {"key": self._key(key)}}
            if value is None
            else {"request_put": {"key": self._key(key), "value": _text(value), "lease": str(lease)}}
            for key, value in writes.items()
        ]
        read = {"request_range": self._range}
        reply = await self._call("kv/txn", {"compare": compare, "success": [*steps, read], "failure": [read]})
        return reply.get("succeeded", False), self._reading(reply, reply["responses"][-1]["response_range"])

    async def grant(self, seconds: int) -> int:
        return int((await self._call("lease/grant", {"TTL": seconds}))["ID"])

    async def renew(self, lease: int) -> bool:
        return int((await self._call("lease/keepalive", {"ID": str(lease)}))["result"].get("TTL", 0)) > 0

    async def revoke(self, lease: int) -> None:
        await self._call("lease/revoke", {"ID": str(lease)})

    async def watch(self, changed: Callable[[], object]) -> None:
        # Events are only a hint to read again. No start revision is named, so compaction cannot cancel the watch.
        url, body = f"{self._urls[0]}/v3/watch", {"create_request": self._range}
        try:
            async with self._http.stream("POST", url, json=body, headers=self._headers) as response:
                async for _ in response.aiter_raw():
                    changed()
        except (httpx.HTTPError, OSError) as error:
            raise EtcdError(f"the watch on {url} ended: {error!r}") from None

    async def _call(self, path: str, body: object) -> Any:
        url = self._urls[0]
        try:
            if self._login and not self._headers:
                login = {"name": self._login[0], "password": self._login[1]}
                token = (await self._post(url, "auth/authenticate", login, _LOGIN_SECONDS))["token"]
                self._headers = {"authorization": token}
            return await self._post(url, path, body, self._seconds)
        except EtcdError:
            if self._urls[0] == url:
                self._urls.append(self._urls.pop(0))
            raise

    async def _post(self, url: str, path: str, body: object, seconds: float) -> Any:
        try:
            with trio.fail_after(seconds):
                response = await self._http.post(f"{url}/v3/{path}", json=body, headers=self._headers)
            reply = response.json()
        except trio.TooSlowError:
            raise EtcdError(f"etcd at {url} did not answer within {seconds:g} s") from None
        except (httpx.HTTPError, OSError) as error:
            raise EtcdError(f"cannot reach etcd at {url}: {str(error) or type(error).__name__}") from None
        except ValueError:
            raise EtcdError(f"{url} does not answer as etcd 3.4 or later does: {response.text[:100]!r}") from None
        if not isinstance(reply, dict) or not response.is_success or "error" in reply:
            details = reply if isinstance(reply, dict) else {}
            reason = str(details.get("message") or details.get("error") or response.status_code)
            if details.get("code") == _GRPC_UNAUTHENTICATED or "auth" in reason:
                self._headers = {}  # A token lapses, and does not outlast etcd's restart or a change of its users.
            raise EtcdError(f"etcd at {url} refused: {reason}")
        return reply

    def _key(self, key: str) -> str:
        return _text((self._prefix + key).encode())

    def _reading(self, reply: Any, found: Any) -> Reading:
        try:
            return Reading(
                int(reply["header"]["revision"]),
                {
                    b64decode(each["key"]).decode().removeprefix(self._prefix): Entry(
                        b64decode(each.get("value", "")), int(each["mod_revision"])
                    )
                    for each in found.get("kvs", ())
                },
            )
        except KeyError, ValueError:
            raise ClusterError(f"The keys under {self._prefix} in etcd are not a Tailrace cluster's.") from None


def _text(data: bytes) -> str:
    return b64encode(data).decode()
