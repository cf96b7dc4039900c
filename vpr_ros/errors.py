"""The errors that a user can cause. Each message is one line that names the cause."""


class VprError(Exception):
    """Base of every error that is reported without a traceback."""


class ConfigError(VprError):
    """A parameter, model or device that cannot be used."""


class InputError(VprError):
    """A recording, ground-truth or result file that cannot be used."""


class BadMessage(InputError):
    """One message that cannot be decoded. The stream goes on without it."""


class MapError(VprError):
    """A map file that cannot be opened or written."""
