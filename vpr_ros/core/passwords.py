"""Takes the password out of a store's address as soon as that is read.

Parameters, logs and run folders then only ever see the address without it. In an address that
cannot be read, any part may be the password, so none of it is kept.
"""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from vpr_ros.core.errors import ConfigError

_ADDRESS = re.compile(r"(postgres(?:ql)?)(?:\+\w+)?://", re.IGNORECASE)  # also SQLAlchemy's
_MISTYPED = re.compile(r"\bpostgres\w*[:/]+[^/@:]*:.*@.*", re.IGNORECASE | re.DOTALL)
_UNREADABLE = "(unreadable)"

_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{0,5})?"
_SERVER = re.compile(
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^@?&=]*)?)(?:\?(?P<query>.*))?", re.DOTALL
)
_ACCOUNT = re.compile(r"(?P<user>[^:/?&=]*)(?::(?P<password>.*))?", re.DOTALL)
_SECRET = re.compile(r"(ssl)?password|oauth_client_secret|scram_(client|server)_key")
# libpq's other options. Anything else after an & may be the rest of a password.
_OPTION = re.compile(
    r"(ssl|gss|oauth_|keepalives)\w*|require(_auth|peer|ssl)|(fallback_)?application_name"
    r"|host|hostaddr|port|dbname|user|passfile|options|service|servicefile|replication|krbsrvname"
    r"|connect_timeout|tcp_user_timeout|client_encoding|channel_binding|target_session_attrs"
    r"|load_balance_hosts|(min|max)_protocol_version"
)

_KEYWORD = re.compile(r"\bpassword\s*=\s*('.*'|\S*)", re.IGNORECASE)  # libpq's other form
# A label or a path may hold "password=" too, but none of these.
_OTHER_KEYWORD = re.compile(r"\b(host|hostaddr|port|dbname|user|service)\s*=", re.IGNORECASE)
_secrets: dict[str, dict[str, str]] = {}  # by address


@dataclass(frozen=True)
class _Reading:
    public: str  # what follows the scheme, without the secrets
    secrets: dict[str, str]


def is_store(text: str) -> bool:
    return bool(_ADDRESS.match(text))


def hide(text: str) -> str:
    """Any text. If it ends in an address, `secrets_of` then knows what was taken out of that."""
    scheme = _ADDRESS.search(text)
    if not scheme:
        text = _MISTYPED.sub(f"postgresql://{_UNREADABLE}", text)
        return _KEYWORD.sub("password=", text) if _OTHER_KEYWORD.search(text) else text
    before = text[: scheme.start()]
    quote = before[-1] if before.endswith(("'", '"')) and text.endswith(before[-1]) else ""
    reading = _read(text[scheme.end() :].removesuffix(quote))

    address = f"{scheme[1].lower()}://{reading.public}"
    if reading.secrets:
        _secrets[address] = reading.secrets
    return before + address + quote


def _read(rest: str) -> _Reading:
    """A password may hold any sign, so the account ends at the first @ that a server follows."""
    parts = rest.split("@")
    for count in range(len(parts)):
        reading = _read_parts(account="@".join(parts[:count]), server="@".join(parts[count:]))
        if reading:
            return reading
    return _Reading(_UNREADABLE, {})


def _read_parts(account: str, server: str) -> _Reading | None:
    who = _ACCOUNT.fullmatch(account)
    where = _SERVER.fullmatch(server)
    if not who or not where or _KEYWORD.search(account):
        return None

    secrets = {} if who["password"] is None else {"password": unquote(who["password"])}
    options = []
    for option in filter(None, (where["query"] or "").split("&")):
        name, equals, value = option.partition("=")
        name = unquote(name).lower()
        if equals and _SECRET.fullmatch(name):
            secrets[name] = unquote(value)
        elif equals and _OPTION.fullmatch(name) and not _KEYWORD.search(value):
            options.append(f"{name}={value}")
        else:
            return None

    user = f"{who['user']}@" if account else ""
    query = "?" + "&".join(options) if options else ""
    return _Reading(user + where["place"] + query, secrets)


def check_readable(address: str) -> None:
    """Takes what `hide` has left of it."""
    if address.endswith(_UNREADABLE):
        raise ConfigError(
            "the store's address is not postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE "
            "with libpq's options; percent-encode the password, or keep it in ~/.pgpass"
        )


def secrets_of(address: str) -> dict[str, str]:
    """As libpq names them."""
    return _secrets.get(address, {})
