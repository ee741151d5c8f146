"""Pinned phrases. A pin names a text and no vendor's settings, so it outlasts every revision."""

import re
import secrets
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

from voicecache._model.context import canonical_locale, checked_name
from voicecache._model.errors import InputError
from voicecache._speech.library.limits import MAX_PHRASE
from voicecache._speech.text.normalisation import checked_text, fold, normalise, speakable

#: A host may put a line break between two sentences that were written without a space.
_AFTER_WIDE_STOP = re.compile("(?<=[。！？，、；：]) ")
_MAX_SCOPES = 256


class Scope(NamedTuple):
    """The calls that something is for. None stands for every voice, or every locale."""

    voice: str | None = None
    locale: str | None = None

    @classmethod
    def checked(cls, voice: str | None, locale: str | None) -> Self:
        return cls(
            None if voice is None else checked_name("voice", voice),
            None if locale is None else canonical_locale(locale),
        )

    def covers(self, voice: str | None, locale: str | None) -> bool:
        return self.voice in (None, voice) and self.locale in (None, locale)

    def widened(self) -> tuple["Scope", ...]:
        """Every scope that covers this one, in the order in which their pins give way."""
        return Scope(), Scope(None, self.locale), Scope(self.voice), self

    def hides(self, other: "Scope") -> bool:
        """Whether a fix for this scope would play where one for the other does."""
        crosses = self.locale is None and self.voice is not None and other.voice is None
        return crosses or other.covers(*self)


class Pin(NamedTuple):
    text: str
    voice: str | None
    locale: str | None
    #: What the voice is sent in place of the text, if anything.
    say: str
    recorded: bool
    #: Random, and new at each replacement. It is the topic of all of this pin's audio.
    take: str

    @classmethod
    def new(cls, text: str, scope: Scope, say: str = "", recorded: bool = False) -> Self:
        return cls(text, *scope, say, recorded, secrets.token_hex(16))

    @property
    def scope(self) -> Scope:
        return Scope(self.voice, self.locale)

    @property
    def name(self) -> tuple[str, Scope]:
        """A tenant has one pin of each name."""
        return comparable(self.text), self.scope

    @property
    def replaced(self) -> bool:
        """Whether the voice would get it wrong if it were sent the text."""
        return self.recorded or bool(self.say)


def checked_phrase(text: object) -> str:
    phrase = normalise(checked_text(text))
    if not speakable(phrase):
        raise InputError("a phrase must hold a letter or a digit")
    if len(phrase) > MAX_PHRASE:
        raise InputError(f"a phrase is longer than {MAX_PHRASE:,} characters")
    return phrase


def comparable(text: str) -> str:
    """Equal for two texts that would have the same speech key."""
    text = normalise(text)
    return fold(text if text.isascii() else _AFTER_WIDE_STOP.sub("", text), "en")


class PinSet:
    """The pins that hold in one voice and locale, by their comparable text."""

    def __init__(self, pins: dict[str, Pin]) -> None:
        self.pins = pins

    def find(self, text: str) -> Pin | None:
        return self.pins.get(comparable(text))

    def may_hold(self, text: str) -> bool:
        """Quicker than `find`, for a normalised text. In ASCII only a first capital is folded."""
        return text[1:] in self._tails if text.isascii() else self.find(text) is not None

    def going_on_from(self, text: str) -> Pin | None:
        """A pin that begins with the text, and is longer."""
        start, ordered = comparable(text).lower(), self._ordered
        at = bisect_right(ordered, start, key=str.lower)
        found = at < len(ordered) and ordered[at].lower().startswith(start)
        return self.pins[ordered[at]] if found else None

    @cached_property
    def replaced(self) -> "PinSet":
        return PinSet({text: pin for text, pin in self.pins.items() if pin.replaced})

    @cached_property
    def _tails(self) -> frozenset[str]:
        return frozenset(text[1:] for text in self.pins)

    @cached_property
    def _ordered(self) -> list[str]:
        # In lower case, since only a whole first word shows whether its capital counts.
        return sorted(self.pins, key=str.lower)


class PinTable:
    """All of a tenant's pins."""

    def __init__(self, *, lost: bool = False) -> None:
        #: The store has lost a later change, so these may include a pin that was erased.
        self.lost = lost
        self.by_take: dict[str, Pin] = {}
        self._by_scope: dict[Scope, dict[str, Pin]] = {}
        self._sets: dict[tuple[str, str], PinSet] = {}

    def add(self, pins: Iterable[Pin]) -> None:
        for pin in pins:
            text, scope = pin.name
            self.by_take[pin.take] = self._by_scope.setdefault(scope, {})[text] = pin

    def named(self) -> dict[tuple[str, Scope], Pin]:
        scopes = self._by_scope.items()
        return {(text, scope): pin for scope, pins in scopes for text, pin in pins.items()}

    def of(self, voice: str, locale: str) -> PinSet:
        """Of two pins for one text, that which names the voice wins, and then the locale.

        A voice is no narrower than a locale, so its plain pin hides no fix for one.
        """
        if (found := self._sets.get((voice, locale))) is None:
            scopes = Scope(voice, locale).widened()
            anywhere, in_locale, in_voice, in_both = (self._by_scope.get(it, {}) for it in scopes)
            fixes = {text: pin for text, pin in in_locale.items() if pin.replaced}
            fixes |= {text: pin for text, pin in in_voice.items() if pin.replaced}
            pins = anywhere | in_locale | in_voice | fixes | in_both
            if len(self._sets) >= _MAX_SCOPES:
                self._sets.clear()
            found = self._sets[voice, locale] = PinSet(pins)
        return found
