"""Reading a name and password out of a SASL response, or a name out of a client's certificate."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from ...protocol.amqp091 import tables
from ...protocol.errors import PeerError
from .user import User

_SHORT_NAMES: Final = {
    "commonName": "CN",
    "countryName": "C",
    "domainComponent": "DC",
    "emailAddress": "EMAILADDRESS",
    "givenName": "GIVENNAME",
    "localityName": "L",
    "organizationName": "O",
    "organizationalUnitName": "OU",
    "stateOrProvinceName": "ST",
    "streetAddress": "STREET",
    "surname": "SN",
    "title": "TITLE",
    "userId": "UID",
}
_ALTERNATIVE_NAME_TYPES: Final = {"dns": "DNS", "ip": "IP Address", "email": "email", "uri": "URI"}


class Peer(NamedTuple):
    """Where a login comes from. `certificate` is what `getpeercert()` gave, which is empty unless it was verified."""

    host: str
    certificate: Mapping[str, Any] | None = None
    vouched: User | None = None

    @property
    def on_loopback(self) -> bool:
        try:
            address = ipaddress.ip_address(self.host)
        except ValueError:
            return False
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def read_plain(response: bytes) -> tuple[str, bytes] | None:
    """RFC 4616. Clients leave the first field, the identity to act as, empty or repeat the name in it."""
    fields = response.split(b"\0")
    if len(fields) != 3 or fields[0] not in (b"", fields[1]):
        return None
    return fields[1].decode("utf-8", "surrogateescape"), fields[2]


def read_amqplain(response: bytes) -> tuple[str, bytes] | None:
    """A field table without its size."""
    try:
        table = tables.decode_table(tables.encode_long_string(response))
    except PeerError:
        return None
    name, password = table.get("LOGIN"), table.get("PASSWORD")
    if not isinstance(name, str) or not isinstance(password, str | bytes):
        return None
    return name, password.encode() if isinstance(password, str) else password


def certificate_name(certificate: Mapping[str, Any], source: str, name_type: str, index: int) -> str | None:
    """Return the user name that a certificate holds, by the settings `ssl_cert_login_*`."""
    subject = certificate.get("subject", ())
    if source == "distinguished_name":
        parts = ["+".join(f"{_SHORT_NAMES.get(key, key)}={_escape(value)}" for key, value in part) for part in subject]
        return ",".join(reversed(parts)) or None
    if source == "common_name":
        return ",".join(value for part in subject for key, value in part if key == "commonName") or None
    wanted = _ALTERNATIVE_NAME_TYPES[name_type]
    names: list[str] = [value for kind, value in certificate.get("subjectAltName", ()) if kind == wanted]
    return names[index] if index < len(names) else None


def _escape(value: str) -> str:
    """RFC 4514, section 2.4. Without it, one subject could pose as another."""
    return re.sub(r'[,+"\\<>;]|^[ #]| $', r"\\\g<0>", value)
