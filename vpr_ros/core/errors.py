"""The errors that a user can cause. Each message is one line that names the cause."""


class VprError(Exception):
    """Base of every error that is reported without a traceback."""


class ConfigError(VprError):
    """A parameter, model or device that cannot be used."""


class InputError(VprError):
    """An argument, recording, ground-truth or result file that cannot be used."""


class BadMessage(InputError):
    """One message that cannot be decoded. The stream goes on without it."""


class MapError(VprError):
    """A map file that cannot be opened or written."""


class StoreError(MapError):
    """A fleet store that cannot be reached, or that refuses a request."""


def one_line(error: BaseException) -> str:
    """The message of one of our errors, or else the error's type and its first line."""
    if isinstance(error, VprError):
        return str(error)
    kind = type(error).__name__
    first_line, _, _ = str(error).strip().partition("\n")
    return f"{kind}: {first_line}" if first_line else kind
