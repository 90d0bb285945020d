"""The one error that a codec raises."""


class PeerError(Exception):
    """The peer sent something malformed or past a limit.

    `code` is the reply code of the protocol in use, or 0 where the caller picks it.
    """

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code
