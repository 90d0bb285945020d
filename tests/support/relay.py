"""A TCP relay to a broker on this machine, for tests that cut, stall or alter a connection."""

import contextlib

import trio


class Relay:
    def __init__(self, target_port):
        self.target_port = target_port
        self.open = True
        self.alter = lambda data: data  # Sees what the broker sends.
        self._scopes = set()

    async def start(self, nursery, tls=None):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port = listeners[0].socket.getsockname()[1]
        self.uri = f"127.0.0.1:{self.port}"
        if tls:
            listeners = [trio.SSLListener(listener, tls) for listener in listeners]
        await nursery.start(trio.serve_listeners, self._serve, listeners)
        return self

    def cut(self):
        for scope in self._scopes:
            scope.cancel()

    async def _serve(self, client):
        async def pump(source, sink, alter):
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in source:
                    await sink.send_all(alter(data))
            nursery.cancel_scope.cancel()

        if self.open:
            async with (
                await trio.open_tcp_stream("127.0.0.1", self.target_port) as broker,
                trio.open_nursery() as nursery,
            ):
                self._scopes.add(nursery.cancel_scope)
                nursery.start_soon(pump, client, broker, lambda data: data)
                nursery.start_soon(pump, broker, client, lambda data: self.alter(data))
