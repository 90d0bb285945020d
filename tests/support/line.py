"""A TCP proxy on threads that stands for a long or bad line between two brokers."""

import contextlib
import queue
import socket
import threading
import time

_CHUNK_BYTES = 2**18


class Line:
    """`round_trip_seconds` delays what passes without slowing it. Use it as a context manager."""

    def __init__(self, target_port, round_trip_seconds=0.0):
        self._target = "127.0.0.1", target_port
        self._delay = round_trip_seconds / 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._pairs = set()
        self.port = self._listener.getsockname()[1]
        self.flowing = threading.Event()
        """Clear it to stall the line."""
        self.flowing.set()
        self.bytes_back = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def uri(self, scheme, query=""):
        return f"{scheme}://guest:guest@127.0.0.1:{self.port}{query}"

    def cut(self):
        self._shut(lambda pair: pair, socket.SHUT_RDWR)

    def half_close(self):
        """The target sees the end of its input, and nothing else changes."""
        self._shut(lambda pair: pair[1:], socket.SHUT_WR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.flowing.set()

    def _shut(self, choose, how):
        for pair in list(self._pairs):
            for each in choose(pair):
                with contextlib.suppress(OSError):
                    each.shutdown(how)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as target:
            self._pairs.add((client, target))
            threads = []
            for source, sink in ((client, target), (target, client)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                in_transit = queue.Queue(1000 if self._delay else 2)
                threads.append(threading.Thread(target=self._read, args=(source, in_transit), daemon=True))
                threads.append(
                    threading.Thread(target=self._write, args=(in_transit, sink, sink is client), daemon=True)
                )
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            self._pairs.remove((client, target))

    def _read(self, source, in_transit):
        with contextlib.suppress(OSError):
            while data := source.recv(_CHUNK_BYTES):
                in_transit.put((time.monotonic() + self._delay, data))
        in_transit.put(None)

    def _write(self, in_transit, sink, is_back):
        for due, data in iter(in_transit.get, None):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            self.flowing.wait()
            self.bytes_back += len(data) * is_back
            with contextlib.suppress(OSError):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
