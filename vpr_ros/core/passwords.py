"""Takes the password out of a store's address as soon as that is read.

Parameters, logs and run folders then only ever see the address without it.
"""

import re
from urllib.parse import unquote

_ADDRESS = re.compile(r"(postgres(?:ql)?)(?:\+\w+)?://", re.IGNORECASE)  # also SQLAlchemy's
_QUERY = re.compile(r"\?(?=\w+=)")
_KEYWORD = re.compile(r"\bpassword\s*=\s*('.*'|\S*)")  # libpq's other form, which is not taken
# A label or a path may hold "password=" too, but none of these.
_OTHER_KEYWORD = re.compile(r"\b(host|hostaddr|port|dbname|user|service)\s*=")
_SECRET_NAMES = ("password", "sslpassword")
_secrets: dict[str, dict[str, str]] = {}  # by address


def is_store(text: str) -> bool:
    return bool(_ADDRESS.match(text))


def hide(text: str) -> str:
    """Any text. If it ends in an address, `secrets_of` then knows what was taken out of that."""
    scheme = _ADDRESS.search(text)
    if not scheme:
        return _KEYWORD.sub("password=", text) if _OTHER_KEYWORD.search(text) else text
    before = text[: scheme.start()]
    quote = before[-1] if before.endswith(("'", '"')) and text.endswith(before[-1]) else ""
    rest = text[scheme.end() :].removesuffix(quote)
    before_path, _, _ = rest.partition("/")
    question_mark = _QUERY.search(rest, before_path.rfind("@") + 1)
    place = rest[: question_mark.start()] if question_mark else rest
    query = rest[len(place) + 1 :]
    secrets = {}

    # Users type @ and / in passwords as they are, which urlsplit would cut the password at.
    account, at, server = place.rpartition("@")
    user, colon, password = account.partition(":")
    if colon:
        secrets["password"] = unquote(password)

    options = []
    for option in query.split("&"):
        name, _, value = option.partition("=")
        if name in _SECRET_NAMES:
            secrets[name] = unquote(value)
        elif option:
            options.append(option)

    address = f"{scheme[1].lower()}://{user}{at}{server}"
    if options:
        address += "?" + "&".join(options)
    if secrets:
        _secrets[address] = secrets
    return before + address + quote


def secrets_of(address: str) -> dict[str, str]:
    """As libpq names them."""
    return _secrets.get(address, {})
