"""Why the engine refuses a request. Each front turns the class into its protocol's reply code."""


class BrokerError(Exception):
    """A request was refused and nothing was changed. The text is a sentence fit for the client."""


class NotFoundError(BrokerError):
    """The named object does not exist."""


class AlreadyExistsError(BrokerError):
    """The object to create is there already."""


class AccessRefusedError(BrokerError):
    """The login failed, or the user lacks the right."""


class PreconditionFailedError(BrokerError):
    """An argument is invalid, or the object's state does not allow this."""


class ResourceLockedError(BrokerError):
    """Another connection has the object to itself."""


class NotAllowedError(BrokerError):
    """The virtual host is missing or closed to this user, or a limit on connections is reached."""


class StreamDamageError(BrokerError):
    """Stored messages cannot be read. The text names the stream and the offsets."""
