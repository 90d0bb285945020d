"""What has happened in a virtual host since the start, beyond what its queues and exchanges count."""

# Compiled with mypyc.


class Tally:
    def __init__(self) -> None:
        self.received = 0
        """Messages from publishers, once each, wherever they went."""
        self.unroutable = 0
        self.returned = 0
        """Those of the unroutable that went back to their publisher."""
        self.connections_opened = 0
        self.channels_opened = 0
        self.queues_created = 0
