"""What a quorum queue remembers of the `modified` outcomes that a message has had."""

from typing import Any, cast

from ...protocol.amqp10.codec import decode, encode
from ...protocol.errors import PeerError
from ...protocol.limits import NOTE_BYTES_MAX
from ...streams.errors import PreconditionFailedError
from ..formats import with_annotations
from ..message import Message
from .rows import Note


def amended(note: Note | None, has_failed: bool, annotations: dict[Any, object]) -> Note:
    note = note or Note()
    merged = encode(_annotations(note) | annotations) if annotations else note.annotations
    if len(merged) > NOTE_BYTES_MAX:
        raise PreconditionFailedError(f"consumers may add at most {NOTE_BYTES_MAX} bytes of annotations to a message")
    if annotations:
        try:  # Each outcome was within the decoder's limits, but their sum may not be, and a delivery must not fail.
            decode(merged)
        except PeerError as error:
            raise PreconditionFailedError(f"the message cannot take these annotations: {error}") from None
    return Note(note.failures + has_failed, merged)


def noted(message: Message, note: Note | None) -> Message:
    return with_annotations(message, _annotations(note)) if note is not None and note.annotations else message


def _annotations(note: Note) -> dict[Any, object]:
    return cast("dict[Any, object]", decode(note.annotations)) if note.annotations else {}
