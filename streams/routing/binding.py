"""A binding and its identity."""

# Compiled with mypyc.

import hashlib

from ...protocol.amqp091.tables import Table, encode_table


class Binding:
    """A rule that leads from an exchange to a queue or stream, or to another exchange.

    Two bindings are the same if their `id` is, which covers both ends, the key and the arguments.
    """

    def __init__(self, source: str, destination: str, to_exchange: bool, key: str, arguments: Table) -> None:
        self.source = source
        self.destination = destination
        self.to_exchange = to_exchange
        self.key = key
        self.arguments: Table = {name: arguments[name] for name in sorted(arguments)}
        self.stored = False
        identity = encode_table({"": [source, destination, to_exchange, key]}) + encode_table(self.arguments)
        self.id = hashlib.blake2b(identity, digest_size=16).hexdigest()
