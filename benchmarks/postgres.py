"""A PostgreSQL server of one's own, on loopback, for benchmarks and tests."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vpr_ros.core.errors import ConfigError, StoreError
from vpr_ros.fleet.store.connection import connect, connected

_START_S = 120.0  # Recovery after a crash may take this long.
_POLL_S = 0.05


def account() -> dict[str, Any]:
    """Options of Popen. PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def server_folder() -> Iterator[Path]:
    """A temporary folder that belongs to the server's account."""
    with tempfile.TemporaryDirectory(prefix="vpr_postgres_") as name:
        os.chown(name, account().get("user", -1), -1)
        yield Path(name)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, folder: Path, password: str, settings: dict[str, str]) -> None:
        self.folder = folder
        self.password = password
        self.port = free_port()
        self._settings = settings
        self._numbers = itertools.count()
        self._process: subprocess.Popen | None = None

    def address(self, database: str = "postgres") -> str:
        return f"postgresql://admin:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        """Returns its address."""
        name = f"store_{next(self._numbers)}"
        with connected(self.address()) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.address(name)

    def start(self) -> None:
        """Returns once it answers."""
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        settings |= {"port": str(self.port), **self._settings}
        options = [f"--{name}={value}" for name, value in settings.items()]
        log = self.folder / "log"
        deadline_s = time.monotonic() + _START_S
        while time.monotonic() < deadline_s:
            # It refuses to start for as long as a process of a killed server is left.
            if self._process is None or self._process.poll() is not None:
                with log.open("w") as output:
                    self._process = subprocess.Popen(
                        ["postgres", "-D", self.folder / "data", *options],
                        cwd=self.folder,
                        stderr=output,
                        **account(),
                    )
            with suppress(StoreError):
                connect(self.address()).close()
                return
            time.sleep(_POLL_S)
        raise StoreError(f"PostgreSQL does not start: {log.read_text()}")

    def kill(self) -> None:
        """With SIGKILL, and all its processes at once."""
        if self._process is None:
            return
        pid = self._process.pid
        self._process.send_signal(signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False)
        for child in children.stdout.split():
            with suppress(ProcessLookupError):
                os.kill(int(child), signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._process = None

    def stop(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None


@contextmanager
def running(primary: Server | None = None, **settings: str) -> Iterator[Server]:
    """A new server, or a read replica of `primary`. All its data goes with it."""
    if not shutil.which("initdb"):
        raise ConfigError("this needs PostgreSQL with pgvector on the path: see docs/fleets.md")
    with server_folder() as folder:
        password = primary.password if primary else secrets.token_hex()
        if primary:
            command = ["pg_basebackup", "--write-recovery-conf", "--checkpoint=fast"]
            command += ["--dbname", primary.address()]
        else:
            (folder / "password").write_text(password)
            command = ["initdb", "--username=admin", "--pwfile=password", "--auth=scram-sha-256"]
            command += ["--encoding=UTF8", "--no-locale"]
        command += ["--no-sync", "--pgdata=data"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True, **account())

        server = Server(folder, password, settings)
        try:
            server.start()
            yield server
        finally:
            server.stop()
