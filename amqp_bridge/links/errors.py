"""Why a link cannot go on. Each text is a sentence for its state, and none holds a password."""

from ...streams.client.errors import ClientError


class LinkError(ClientError):
    """Trying again may work."""


class LinkStoppedError(LinkError):
    """It takes an operator. The link still looks now and then, to see whether one has acted."""


class AmqpRefusedError(LinkError):
    """The broker closed a channel or the connection. `text` is its own, and `code` the reply code."""

    def __init__(self, place: str, code: int, text: str) -> None:
        super().__init__(f"{place} said: {''.join(filter(str.isprintable, text)).rstrip('.')}.")
        self.code = code
        self.text = text


def feeds_itself(how: str) -> LinkStoppedError:
    return LinkStoppedError(f"This link would feed itself: {how}.")
