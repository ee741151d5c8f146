"""Errors, named by cause. No message holds a prompt, an identifier or a secret."""

from typing import Any

from voicecache._model.outcomes import Outcome


class VoiceCacheError(Exception):
    """The base of every error that voicecache raises on purpose."""


class InputError(VoiceCacheError, ValueError):
    """An argument, a setting or a file is wrong, or is past a limit."""


class StoreError(VoiceCacheError):
    """A store could not be opened or administered. Lookups never raise this."""


class ProviderError(VoiceCacheError):
    """A model, a synthesizer or a tool failed, stalled or stopped short."""

    #: The tool calls that a model had begun to propose when its stream broke.
    _dropped: tuple[Any, ...] = ()


class MissingExtraError(VoiceCacheError, ImportError):
    """A feature needs an optional dependency."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the extra voicecache[{extra}]; "
            f"in a checkout, run: pip install '.[{extra}]'"
        )


class WriteRejected(VoiceCacheError):
    """Raise this in a write tool when the backend certainly changed nothing.

    The message goes to the model. Any other error makes the write indeterminate.
    """


class Refused(VoiceCacheError):
    """A gate or a limit stopped the work. A conversation turns this into the turn's outcome."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(f"{outcome}: {reason}")
        self.outcome = outcome
        self.reason = reason
