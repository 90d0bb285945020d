"""What the broker reads of a message that is published: where it goes, its priority, its time to live, its user."""

# Compiled with mypyc.

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from ...protocol.amqp10.addresses import parse_address
from ...protocol.amqp10.envelope import Envelope
from ...protocol.amqp10.errors import Condition, ConditionError
from ...protocol.amqp10.frames import Fields
from ...protocol.amqp10.sections import Sections
from ...protocol.convert.layout import X_CC, X_KEPT, is_utf8
from ...protocol.errors import PeerError
from ...protocol.limits import NAME_BYTES_MAX
from ...streams.errors import PreconditionFailedError
from ..message import AMQP10, COPIED, Message, join_address

_KEPT: Final = frozenset([X_KEPT])
_ADDRESSES_MAX: Final = 1024


class Arrivals:
    """Use one object for many messages."""

    def __init__(self, check_user_id: Callable[[bytes], object]) -> None:
        self._check_user_id = check_user_id
        self._found = Sections()
        self._fields = Fields()
        self._addresses: dict[bytes, bytes] = {}

    def message(self, payload: bytes, address: bytes, is_keyed: bool) -> Message:
        """`address` is the link's: empty to follow `to`, and unless `is_keyed` an exchange that `subject` completes.

        Raises:
            PeerError: The message is malformed, has no valid address, or claims to be from another user.
        """
        found, fields = self._found, self._fields
        try:
            if not found.scan(payload, 0, len(payload)):
                raise PeerError("The message is not a run of AMQP 1.0 sections.")
            if not found.body_kind:
                raise PeerError("The message has no body section.")
            message = Message(address, b"", payload)
            message.flags = AMQP10
            if found.header >= 0:
                fields.open(payload, found.header, found.end)
                fields.flag()
                message.priority = min(max(fields.number(), 0), 255)
                message.ttl_ms = fields.number()
            if found.properties >= 0 or not is_keyed:
                self._read_properties(message, is_keyed)
            if found.annotations >= 0:
                self._read_annotations(message)
            return message
        finally:
            found.data = fields.data = b""

    def _read_properties(self, message: Message, is_keyed: bool) -> None:
        found, fields = self._found, self._fields
        fields.open(found.data, found.properties, found.end)
        fields.skip()
        user_id = found.text(fields.skip())
        if user_id:  # Proton sends an empty one for none.
            try:
                self._check_user_id(user_id)
            except PreconditionFailedError as error:
                raise ConditionError(Condition.UNAUTHORIZED_ACCESS, str(error)) from None
        if not is_keyed:
            to: i64 = fields.skip()
            if message.address:
                message.address += _key(found.text(fields.skip()) or b"")
            else:
                message.address = self._address_for(found.text(to))

    def _address_for(self, to: bytes | None) -> bytes:
        if to is None:
            raise ConditionError(Condition.PRECONDITION_FAILED, "anonymous terminus requires 'to' address to be set")
        address = self._addresses.get(to)
        if address is None:
            address = _parse_to(to)
            if len(self._addresses) >= _ADDRESSES_MAX:
                self._addresses = {}
            self._addresses[to] = address
        return address

    def _read_annotations(self, message: Message) -> None:
        found = self._found
        copies = found.find(found.annotations, X_CC)
        if copies >= 0:
            keys = found.value_at(copies)
            if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
                raise ConditionError(Condition.INVALID_FIELD, "the annotation x-cc must be a list of strings")
            message.flags |= COPIED
        if found.find(found.annotations, X_KEPT) >= 0:
            # It would become 0-9-1 properties, such as a user id, that nobody has checked.
            envelope = Envelope()
            envelope.open(message.body, _KEPT)
            message.set_body(envelope.stored())


def _key(subject: bytes) -> bytes:
    if len(subject) > NAME_BYTES_MAX or not is_utf8(subject):
        raise ConditionError(Condition.INVALID_FIELD, f"a routing key is text of at most {NAME_BYTES_MAX} bytes")
    return bytes([len(subject)]) + subject


def _parse_to(to: bytes) -> bytes:
    try:
        address = parse_address(to.decode())
    except ConditionError, UnicodeDecodeError:
        pass
    else:
        if address.is_current:
            return join_address(address.exchange, address.key or "")
    raise ConditionError(Condition.PRECONDITION_FAILED, f"bad 'to' address string: {to[:100].decode(errors='replace')}")
