"""Connections to a store. Only this module and `deadline` import psycopg."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from vpr_ros.core import passwords
from vpr_ros.core.errors import ConfigError, StoreError

# An ImpatientConnection, which commits each statement that is not in a transaction.
Connection = Any

_PATIENCE_S = 15.0  # Wi-Fi that roams is back sooner.
_NOTICED_SILENCE_S = 3.0  # An answer usually takes milliseconds.
# By the system's defaults, a link that dies would be noticed after a quarter of an hour or more.
# The address may set others.
_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,  # ms
}
# The server, too, must notice. Otherwise it keeps the connection and its locks for two hours.
_SERVER_TIMEOUTS = {
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "5",
    "tcp_user_timeout": "15s",
    "client_connection_check_interval": "2s",
}


def connect(address: str, patience_s: float = _PATIENCE_S) -> Connection:
    """Raises StoreError or ConfigError. Use the connection within `reporting`, and close it."""
    address = passwords.hide(address)
    if not passwords.is_store(address):
        raise ConfigError("a store's address starts with postgresql://")
    passwords.check_readable(address)
    with reporting(address):
        connection = _open(address, patience_s)
        try:
            _check_unshared(connection, address)
            set_known(connection, _SERVER_TIMEOUTS)
        except BaseException:
            connection.close()
            raise
        return connection


def _open(address: str, patience_s: float) -> Connection:
    options = _TIMEOUTS | _psycopg().conninfo.conninfo_to_dict(address)
    options |= passwords.secrets_of(address)
    from vpr_ros.fleet.store.deadline import ImpatientConnection

    connection = ImpatientConnection.connect(**options, autocommit=True)
    connection.patience_s = patience_s
    return connection


def _check_unshared(connection: Connection, address: str) -> None:
    """A pooler in transaction mode loses the settings of a search, and the lock of a join."""
    process = _process_of(connection)
    if process == connection.info.backend_pid:  # A pooler announces a number of its own.
        return
    with closing(_open(address, connection.patience_s)) as other:
        is_shared = _process_of(other) == process
    # Of a pool that takes turns, one answer might come from the same process by chance.
    if is_shared or {_process_of(connection), _process_of(connection)} != {process}:
        raise ConfigError(
            f"store {address} is behind a pooler in transaction mode, which would shorten its "
            "searches: use session mode, or the server's own address"
        )


def _process_of(connection: Connection) -> int:
    (process,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    return process


def set_known(connection: Connection, settings: Mapping[str, str]) -> None:
    """For this connection, those of the settings that the server's version has."""
    connection.execute(
        """SELECT set_config(name, value, false) FROM pg_settings
        JOIN unnest(%s::text[], %s::text[]) AS wanted (name, value) USING (name)""",
        [list(settings), list(settings.values())],
    )


def silence(connection: Connection | None) -> str:
    """Says so if it is waiting long for an answer right now. Any thread may ask."""
    silent_s = connection.silent_s if connection else 0.0
    if silent_s < _NOTICED_SILENCE_S:
        return ""
    return f"the store has not answered for {silent_s:.0f} s"


@contextmanager
def reporting(address: str) -> Iterator[None]:
    """Turns the errors of the server and of the link into StoreError."""
    try:
        yield
    except _psycopg().Error as error:
        cause, _, _ = str(error).strip().partition("\n")
        raise StoreError(f"store {passwords.hide(address)}: {cause}") from None


@contextmanager
def connected(address: str, patience_s: float = _PATIENCE_S) -> Iterator[Connection]:
    with reporting(address), connect(address, patience_s) as connection:
        yield connection


@contextmanager
def snapshot(connection: Connection) -> Iterator[None]:
    """All reads in this block see the same commit."""
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


def _psycopg() -> Any:
    try:
        import psycopg
    except ImportError as error:
        raise ConfigError(
            "a store needs psycopg: install vpr_ros with the extra [store]"
        ) from error
    return psycopg
