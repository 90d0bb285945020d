"""The error that a peer is told of, for each kind of refusal."""

from typing import Final

from ...protocol.amqp10.errors import Condition, ConditionError
from ...protocol.amqp10.performatives import Error, Rejected, encode
from ...protocol.errors import PeerError
from ...streams import errors

_CONDITIONS: Final[dict[type[Exception], Condition]] = {
    PeerError: Condition.DECODE_ERROR,
    errors.AccessRefusedError: Condition.UNAUTHORIZED_ACCESS,
    errors.NotFoundError: Condition.NOT_FOUND,
    errors.ResourceLockedError: Condition.RESOURCE_LOCKED,
    errors.NotAllowedError: Condition.NOT_ALLOWED,
    errors.StreamDamageError: Condition.INTERNAL_ERROR,
}
_DESCRIPTION_BYTES_MAX: Final = 400
"""So that an error fits the smallest frame that a peer may ask for."""


def error_for(error: Exception) -> Error:
    if isinstance(error, ConditionError):
        condition = error.condition
    else:
        condition = _CONDITIONS.get(type(error), Condition.PRECONDITION_FAILED)
    return Error(condition.value, str(error).encode(errors="replace")[:_DESCRIPTION_BYTES_MAX].decode(errors="ignore"))


def rejection(error: Exception) -> bytes:
    """An encoded outcome."""
    return encode(Rejected(error_for(error)))
