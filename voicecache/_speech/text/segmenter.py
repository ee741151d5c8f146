"""Cuts streaming text into clauses and sentences.

A cut depends only on the text up to one word past it, and waits for that word
where it matters. So the way that the text was chunked never changes the result.
"""

import re
from typing import Literal, NamedTuple

from voicecache._speech.text import stops
from voicecache._speech.text.markup import (
    PLAIN,
    Markup,
    TagRole,
    has_tags,
    read_tag,
    tag_at,
    without_tags,
)
from voicecache._speech.text.normalisation import normalise, speakable

#: A sentence with no stop is cut at the next space after this many characters,
SOFT_LIMIT = 400
#: or after twice as many inside markup that is better left whole, and here in any case.
HARD_LIMIT = 1000
#: After this many seconds without text, a sentence that looks finished waits for no next word.
PAUSE = 0.6

_MARK = re.compile(f"[\n<\\[{''.join(stops.ENDS)}]")
_MARK_OR_SPACE = re.compile(f"{_MARK.pattern}|{stops.THAI_SPACE}")
_SPACE = re.compile(r"\s")
_END_TAGS = re.compile(r"(?:\s*</[A-Za-z][\w:-]*>)*")
_MORE_END_TAGS = re.compile(r"\s*(?:<(?:/[\w:-]*)?)?")


class Clause(NamedTuple):
    """While any markup is in force only sentences are cut. So the `standalone` texts of
    neighbours in one sentence can be joined, and each is then still part of the whole.
    """

    #: As it was written. History and captions count this.
    text: str
    ends_sentence: bool
    #: The tags in force where it starts, and end tags for the elements that it leaves open.
    opens: str = ""
    closes: str = ""
    #: False after a tag whose effect is unknown. It is then neither looked up nor stored.
    reusable: bool = True

    @property
    def standalone(self) -> str:
        """What is keyed and sent. The offsets of word times are into this."""
        return self.opens + self.text + self.closes


class Segmenter:
    """Feed it text as it arrives, then call `finish`.

    `before` is the reply so far, whose tags may still be in force.
    """

    def __init__(self, *, clauses: bool = True, locale: str = "en", before: str = "") -> None:
        self._clauses = clauses
        self._language = locale.replace("_", "-").partition("-")[0].lower()
        self._text = ""
        self._scanned = 0
        #: How much of `pending` is known to hold no word. None once a word has been found.
        self._wordless: int | None = 0
        self._sentence_length = 0
        #: What is in force at the start of `pending`.
        self.markup = PLAIN
        self._scanned_markup = PLAIN
        if has_tags(before):
            self.feed(before)
            self.finish()

    @property
    def pending(self) -> str:
        """The text after the latest cut."""
        return self._text

    @property
    def looks_finished(self) -> bool:
        """Whether `pending` is a whole sentence, which only waits for the next word to show it.

        Ask once `pop` has given None.
        """
        if self._scanned_markup.in_unit or self._text.startswith(("<", "["), self._scanned):
            return False
        return stops.looks_finished(without_tags(self._text), self._language)

    def feed(self, text: str) -> list[Clause]:
        clauses: list[Clause] = []
        # In slices, so that a long text is not copied once for each of its clauses.
        for start in range(0, len(text), HARD_LIMIT):
            self.push(text[start : start + HARD_LIMIT])
            clauses += iter(self.pop, None)
        return clauses

    def finish(self) -> list[Clause]:
        """The rest. The last clause ends a sentence, and is empty if only that was left to say."""
        return list(iter(lambda: self.pop(final=True), None))

    def push(self, text: str) -> None:
        """Add text without looking at it. `pop` then does only the work of one clause."""
        self._text += text

    def pop(self, *, final: bool = False) -> Clause | None:
        """The next clause, if it is known to be complete. `final` says not to wait for more."""
        while self._text or (final and self._sentence_length):
            cut = self._next_cut(final)
            if cut is None and not final:
                break
            end, ends_sentence = cut or (len(self._text), True)
            text, was_open = normalise(self._text[:end]), self._sentence_length > 0
            self._text, self._scanned, self._wordless = self._text[end:], 0, 0
            self._sentence_length = 0 if ends_sentence else self._sentence_length + end
            first, last = self.markup, self._scanned_markup
            if first is PLAIN and last is PLAIN:
                clause = Clause(text, ends_sentence)
            else:
                self.markup = self._scanned_markup = last.past_unknown()
                clause = Clause(text, ends_sentence, first.opens, last.closes, not first.uncertain)
            if text or was_open:
                return clause
        return None

    def _next_cut(self, final: bool) -> tuple[int, bool] | None:
        # Only this window is looked at, however much has arrived behind it.
        full = len(self._text) >= HARD_LIMIT
        text = self._text[:HARD_LIMIT]
        final = final or full
        candidates = _MARK if text.isascii() else _MARK_OR_SPACE  # the first is much quicker
        while True:
            markup = self._scanned_markup
            found = candidates.search(text, self._scanned)
            at = found.start() if found else len(text)
            document = markup is not PLAIN and markup.in_document
            indivisible = markup is not PLAIN and markup.indivisible
            limit = SOFT_LIMIT * (2 if document or indivisible else 1)
            if at > limit and (space := _SPACE.search(text, max(self._scanned, limit), at)):
                return space.end(), True
            self._scanned = at
            if found is None:
                return (HARD_LIMIT, True) if full else None
            mark = text[at]
            if mark in "<[":
                if full and at and tag_at(text, at, False) is True:
                    return at, True  # the tag runs past the window
                if not self._scan_tag(text, at, final):
                    return None
                if document and not self._scanned_markup.in_document:
                    return self._scanned, True
            elif mark == "\n":
                # A line that holds only tags belongs to the next.
                only_tags = not self._follows_word(text, at) and has_tags(text[:at])
                if not (document or only_tags or (indivisible and markup.in_element)):
                    return at + 1, True
                self._scanned = at + 1
            elif (
                indivisible
                or not self._follows_word(text, at)
                # A short document is one request, as its author meant it.
                or (document and at < SOFT_LIMIT)
                or (mark in stops.PAUSES and not (self._clauses and markup == PLAIN))
            ):
                self._scanned = at + 1
            elif (cut := self._cut_at_mark(text, at, final)) is not False:
                return cut

    def _cut_at_mark(
        self, text: str, at: int, final: bool
    ) -> tuple[int, bool] | Literal[False] | None:
        """The cut, or False if there is none here, or None if it is too early to say."""
        end = after_tags = stops.mark_end(text, at)
        # End tags stay with the sentence that they end.
        if self._scanned_markup is not PLAIN and self._scanned_markup.in_element:
            after_tags = tags.end() if (tags := _END_TAGS.match(text, end)) else end
            if not final and _MORE_END_TAGS.fullmatch(text, after_tags):
                return None
        if after_tags == end:
            cuts = stops.cuts(text, at, end, final, self._language)
        elif cuts := not text.startswith(stops.ENDS, after_tags):
            untagged = f"{text[:end]} {text[after_tags:]}"
            cuts = stops.cuts(untagged, at, end, final, self._language)
        if not cuts:
            self._scanned = at if cuts is None else end
            return cuts
        while (tag := text.find("<", end, after_tags)) >= 0:
            self._scan_tag(text, tag, final)
            end = self._scanned
        return end, text[at] not in stops.PAUSES or self._sentence_length + end > SOFT_LIMIT

    def _follows_word(self, text: str, at: int) -> bool:
        if self._wordless is not None:
            lead = text[self._wordless : at]
            self._wordless = None if lead[-1:].isalnum() or speakable(lead) else at
        return self._wordless is None

    def _scan_tag(self, text: str, at: int, final: bool) -> bool:
        """Move past what starts with a bracket. False while it may still be arriving."""
        found = tag_at(text, at, final)
        if isinstance(found, bool):
            self._scanned = at if found else at + 1
            return not found
        markup, lead = self._scanned_markup, text[:at]
        tag = read_tag(found, markup.in_document)
        leading = not self._follows_word(text, at)
        mid_sentence = not leading or self._sentence_length > 0
        if tag.role is TagRole.UNKNOWN and mid_sentence and (found["empty"] or not found["name"]):
            # More likely a placeholder than a direction, so the next sentence need not wait.
            self._scanned_markup = Markup(markup.tags, uncertain=True)
        else:
            previous = lead[lead.rfind("[") :].rstrip() + " "
            stacked = bool(markup.tags) and markup.tags[-1].text == previous
            self._scanned_markup = markup.after(tag, stacked=stacked)
            if leading:
                self.markup = self.markup.without(tag)
        self._scanned = found.end()
        return True


def segment(text: str, *, clauses: bool = True, locale: str = "en") -> list[Clause]:
    segmenter = Segmenter(clauses=clauses, locale=locale)
    return segmenter.feed(text) + segmenter.finish()
