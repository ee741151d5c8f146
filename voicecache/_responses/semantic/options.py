"""What an application says to switch the semantic tier on."""

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from voicecache._model.context import canonical_locale, checked_name
from voicecache._model.errors import InputError
from voicecache._model.outcomes import Source

if TYPE_CHECKING:
    from voicecache._responses.semantic.embedder import Embedder

ERROR_BUDGET = 0.01
SIMILARITY = 0.75
TIMEOUT = 0.1


@dataclass(frozen=True, slots=True)
class Approved:
    """A CSV file of `question,answer`, for one tenant, locale and dialogue state.

    `calibrate` is a file of other questions in the same form. Without it, only surface rewordings
    of the approved questions are served.
    """

    file: str | os.PathLike[str]
    _: KW_ONLY
    tenant: str
    locale: str
    dialogue_state: str
    calibrate: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        checked_name("tenant", self.tenant)
        checked_name("dialogue_state", self.dialogue_state)
        object.__setattr__(self, "locale", canonical_locale(self.locale))

    def texts(self) -> list[str]:
        """Each answer in the file once, for rendering its speech ahead of time. This blocks."""
        # It compiles the English rules, which `import voicecache` should not pay for.
        from voicecache._responses.semantic.table import read_approved

        answers = (row.answer for row in read_approved(Path(self.file)).rows)
        return list(dict.fromkeys(filter(None, answers)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Match:
    """What would have been served, in shadow mode. Unlike an `Event`, it holds callers' words."""

    tenant: str = field(repr=False)
    dialogue_state: str
    question: str = field(repr=False)
    answer: str = field(repr=False)
    source: Source
    score: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Answers:
    """The semantic tier's settings. The files and the model load when the cache opens."""

    approved: Sequence[Approved] = ()
    #: Whether the model's answer to one question may serve a surface rewording of it.
    learn: bool = True
    #: The largest fraction of served approved answers that may be wrong.
    error_budget: float = ERROR_BUDGET
    #: The lowest cosine between a question and a surface rewording of it.
    similarity: float = SIMILARITY
    #: None is `OnnxEmbedder()`.
    embedder: "Embedder | None" = None
    #: Seconds after which matching counts as a miss.
    timeout: float = TIMEOUT
    #: Where to keep the vectors of the files' questions, to start faster the next time.
    vectors: str | os.PathLike[str] | None = None
    #: Given this, nothing is served, and it is called with what would have been.
    shadow: Callable[[Match], None] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.approved, list | tuple) or not all(
            isinstance(each, Approved) for each in self.approved
        ):
            raise InputError("approved must be a list of Approved")
        object.__setattr__(self, "approved", tuple(self.approved))
        scopes = {(each.tenant, each.locale, each.dialogue_state) for each in self.approved}
        if len(scopes) < len(self.approved):
            raise InputError("two approved files have the same tenant, locale and dialogue state")
        _check_range("error_budget", self.error_budget, 0.5)
        _check_range("similarity", self.similarity, 1)
        _check_range("timeout", self.timeout, 60)
        if self.shadow is not None and not callable(self.shadow):
            raise InputError("shadow must be a function that takes a Match")


def _check_range(name: str, value: object, highest: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= highest:
        raise InputError(f"{name} must be a number above 0 and at most {highest}")
