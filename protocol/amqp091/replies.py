"""Reply codes. The code decides whether an error closes the channel or the connection."""

import enum


class Reply(enum.IntEnum):
    SUCCESS = 200
    NO_ROUTE = 312
    CONNECTION_FORCED = 320
    ACCESS_REFUSED = 403
    NOT_FOUND = 404
    RESOURCE_LOCKED = 405
    PRECONDITION_FAILED = 406
    FRAME_ERROR = 501
    SYNTAX_ERROR = 502
    COMMAND_INVALID = 503
    CHANNEL_ERROR = 504
    UNEXPECTED_FRAME = 505
    RESOURCE_ERROR = 506
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540
    INTERNAL_ERROR = 541

    @property
    def closes_channel(self) -> bool:
        return Reply.ACCESS_REFUSED <= self <= Reply.PRECONDITION_FAILED

    def text(self, detail: str) -> str:
        return shortened(f"{self.name} - {detail}")


def shortened(text: str) -> str:
    """Cut to fit a short string."""
    raw = text.encode(errors="replace")
    return raw.decode() if len(raw) <= 255 else raw[:252].decode(errors="ignore") + "..."
