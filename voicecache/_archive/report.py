"""What an export or an import did."""

from dataclasses import dataclass, field

from voicecache._responses.semantic.options import Approved


@dataclass(slots=True, kw_only=True)
class ArchiveReport:
    """Counts of what was exported or imported."""

    tenant: str = field(repr=False)
    clips: int = 0
    pins: int = 0
    #: The pins that have a recording.
    recordings: int = 0
    #: The files of approved answers on this machine, ready for `Answers`.
    approved: list[Approved] = field(default_factory=list, repr=False)
    withdrawals: int = 0
    #: The phrases that callers may be guessed to say.
    guesses: int = 0
    #: What was left out or left as it was, and why.
    notes: list[str] = field(default_factory=list)
