"""A link on loopback that can freeze, or die without telling either end."""

import math
import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self.bytes_left = math.inf  # towards the server. The link that uses them up dies.
        self.has_died = threading.Event()
        self._server_port = port
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def address(self, store):
        return store.replace(f":{self._server_port}/", f":{self.port}/")

    def freeze(self):
        """As under SIGSTOP: connections are still accepted, and bytes acknowledged."""
        self._flowing.clear()

    def thaw(self):
        self._flowing.set()

    def drop(self):
        """Both ends of each link are told."""
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.drop()
        self.thaw()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [client, server]
                dead = threading.Event()
                for way in ((client, server, dead, True), (server, client, dead, False)):
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source, sink, dead, is_upstream):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(8192):
                self._flowing.wait()
                self.bytes_left -= len(data) * is_upstream
                if self.bytes_left < 0 and is_upstream:
                    self.bytes_left = math.inf
                    dead.set()
                    self.has_died.set()
                if not dead.is_set():
                    sink.sendall(data)
            if not dead.is_set():
                sink.shutdown(socket.SHUT_WR)
