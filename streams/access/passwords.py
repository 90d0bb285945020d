"""Password hashes: our slow one, and RabbitMQ's fast ones for imported users.

Each is stored as RabbitMQ stores its own: base64 of the salt followed by the digest, beside the algorithm's name.
"""

import base64
import hashlib
import hmac
import secrets
from typing import Final

import msgspec

from ...protocol.limits import PASSWORD_BYTES_MAX
from ..errors import PreconditionFailedError

SLOW: Final = "tailrace_pbkdf2_sha512_210000"
RABBITMQ_DEFAULT: Final = "rabbit_password_hashing_sha256"

_ROUNDS: Final = 210_000
# Algorithm: hash function, bytes of salt.
_ALGORITHMS: Final = {
    SLOW: ("sha512", 16),
    RABBITMQ_DEFAULT: ("sha256", 4),
    "rabbit_password_hashing_sha512": ("sha512", 4),
    "rabbit_password_hashing_md5": ("md5", 4),
}


class PasswordHash(msgspec.Struct, frozen=True, array_like=True):
    """An empty `value` matches no password."""

    algorithm: str = RABBITMQ_DEFAULT
    value: bytes = b""

    @property
    def text(self) -> str:
        return base64.b64encode(self.value).decode()

    @property
    def slow(self) -> bool:
        return self.algorithm == SLOW

    def matches(self, password: bytes) -> bool:
        """Takes about 0.1 s if the hash is `slow`."""
        salt = self.value[: _ALGORITHMS[self.algorithm][1]]
        return hmac.compare_digest(_derive(self.algorithm, salt, password), self.value)


def make_hash(password: bytes, algorithm: str = SLOW) -> PasswordHash:
    if len(password) > PASSWORD_BYTES_MAX:
        raise PreconditionFailedError(f"a password takes at most {PASSWORD_BYTES_MAX} bytes")
    if not password:
        return PasswordHash()
    return PasswordHash(algorithm, _derive(algorithm, secrets.token_bytes(_ALGORITHMS[algorithm][1]), password))


def parse_hash(text: str, algorithm: str = RABBITMQ_DEFAULT) -> PasswordHash:
    """Read `password_hash` and `hashing_algorithm` as a definitions file has them."""
    if algorithm not in _ALGORITHMS:
        raise PreconditionFailedError(f"unknown hashing algorithm '{algorithm}'; there are {', '.join(_ALGORITHMS)}")
    try:
        value = base64.b64decode(text.strip(), validate=True)
    except ValueError:
        raise PreconditionFailedError("the password hash is not base64") from None
    function, salt_bytes = _ALGORITHMS[algorithm]
    if value and len(value) != salt_bytes + hashlib.new(function).digest_size:
        raise PreconditionFailedError(f"the password hash has the wrong length for {algorithm}")
    return PasswordHash(algorithm, value)


def _derive(algorithm: str, salt: bytes, password: bytes) -> bytes:
    function = _ALGORITHMS[algorithm][0]
    if algorithm == SLOW:
        return salt + hashlib.pbkdf2_hmac(function, password, salt, _ROUNDS)
    return salt + hashlib.new(function, salt + password).digest()
