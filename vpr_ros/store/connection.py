"""Connections to a store. Only this module imports psycopg."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vpr_ros.core import passwords
from vpr_ros.core.errors import ConfigError, StoreError

Connection = Any  # psycopg's, which commits each statement that is not in a transaction

# By the system's defaults, a link that dies would be noticed after a quarter of an hour or more.
# The address may set others.
_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,  # ms
}


def connect(address: str) -> Connection:
    """Raises StoreError. Use the connection within `reporting`, and close it."""
    psycopg = _psycopg()
    address = passwords.hide(address)
    if not passwords.is_store(address):
        raise ConfigError("a store's address starts with postgresql://")
    with reporting(address):
        options = _TIMEOUTS | psycopg.conninfo.conninfo_to_dict(address)
        return psycopg.connect(**options | passwords.secrets_of(address), autocommit=True)


@contextmanager
def reporting(address: str) -> Iterator[None]:
    """Turns the errors of the server and of the link into StoreError."""
    try:
        yield
    except _psycopg().Error as error:
        cause, _, _ = str(error).strip().partition("\n")
        raise StoreError(f"store {passwords.hide(address)}: {cause}") from None


@contextmanager
def connected(address: str) -> Iterator[Connection]:
    with reporting(address), connect(address) as connection:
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
