"""Tags in text for speech, and which of them are still in force where the text is cut.

A synthesizer forgets its tags at the end of a request. So a piece of a reply is sent and keyed
with the tags in force before it, and with an end tag for each element that it leaves open.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

#: Characters of tags in force, and their number. Past either, further tags count as unknown.
MAX_IN_FORCE = 1000
MAX_DEPTH = 32

# SSML 1.1, with the additions of Amazon, Azure, Google and Cartesia, and HTML's emphasis.
_SPANS = frozenset(
    """speak voice prosody emphasis lang lookup p s amazon:effect amazon:emotion amazon:domain
    amazon:auto-breaths mstts:express-as google:style b i u em strong
    """.split()  # noqa: SIM905
)
_UNITS = frozenset(
    """say-as spell sub phoneme audio w token math metadata par seq media
    """.split()  # noqa: SIM905
)
_SETTINGS = frozenset(
    """emotion speed volume pitch rate style voice prosody lang lexicon meta mstts:silence
    """.split()  # noqa: SIM905
)
_SILENT = frozenset({"break", "br", "hr", "mark", "bookmark", "mstts:viseme"})
# Cues have no standard and no closed list. These are the beginnings of the words in common ones.
_SOUND = re.compile(
    r"""\b(?:laugh|chuckl|giggl|snicker|snort|sigh|gasp|gulp|cough|sneez|sniff|yawn|groan|grunt
    |breath(?:e|es|ing|s)?\b|inhal|exhal|throat|swallow|wheez|hum(?:s|ming)?\b|tsk|lip.smack|pause
    |silence|break|beat\b|applau|clap|gunshot|explosion|sfx)""",
    re.VERBOSE,
)
_STYLE = re.compile(
    r"""\b(?:whisper|shout|yell|scream|murmur|mutter|sing(?:s|ing)\b|crying|angr|annoy|frustrat
    |happ[yi]|cheerful|joyful|excited|enthusias|sad|sorrow|calm|nervous|anxious|worried|scared
    |fearful|surprised|disgust|curious|sarcas|mischiev|playful|serious|stern|tired|warm|gentl
    |friendly|empath|sympath|apologetic|reassur|confident|thoughtful|dramatic|deadpan|neutral
    |normal|soft(?:ly)?\b|quiet|loud|slow|fast|quickly|rushed|accent|tone\b)""",
    re.VERBOSE,
)

#: An address such as <help@example.com> is not a tag, nor is the text of a link a cue.
TAG = re.compile(
    r"<(?P<end>/?)(?P<name>[A-Za-z][\w:-]*)(?=\s|/?>)(?P<attributes>[^<>]*?)(?P<empty>/?)>"
    r"|(?P<prolog><\?xml[^<>]*>|<!DOCTYPE[^<>]*>)|(?P<comment><!--[^<>]*-->)"
    r"|<\|(?P<token>\w+:\w+)\|>"
    r"|\[(?P<cue>[^\[\]\n]*)\](?!\()"
)
_BEGUN = re.compile(r"<(?:/?[A-Za-z][^<>]*|[?!|][^<>]*|/)?|\[[^\[\]\n]*\]?")
_NAME = re.compile(r"<(?:[?!]|([\w:-]+)\s)")


class TagRole(Enum):
    #: An element that may be ended at a cut and begun again: <prosody>.
    SPAN = auto()
    #: An element that is read as one thing: <say-as>.
    UNIT = auto()
    END = auto()
    #: It lasts until the next of its name: <emotion value="sad"/>, [whispers].
    SETTING = auto()
    PROLOG = auto()
    #: It is heard once: [laughs].
    SOUND = auto()
    #: It acts once, and alone gets no audio from a synthesizer: <break/>.
    SILENT = auto()
    #: It may last, or be a sound, or be read out. So it is never repeated.
    UNKNOWN = auto()
    #: Brackets round something that is no cue: [1].
    TEXT = auto()


class Tag(NamedTuple):
    role: TagRole
    name: str
    text: str


def read_tag(found: re.Match[str], in_document: bool = False) -> Tag:
    """What a match of `TAG` does."""
    text = " ".join(found[0].split())
    if found["prolog"] or found["comment"]:
        return Tag(TagRole.PROLOG if found["prolog"] else TagRole.SILENT, text[:3], text)
    if token := found["token"]:  # Higgs Audio's <|emotion:anger|> and <|prosody:speed_slow|>
        name = token.split("_" if token.startswith("prosody") else ":")[0]
        return Tag(
            TagRole.SOUND if _SOUND.search(token.replace("_", " ")) else TagRole.SETTING, name, text
        )
    if (cue := found["cue"]) is not None:
        named = " " in cue and cue.istitle()  # [Fast Pass]
        cue = cue.lower().replace("_", " ")
        if in_document or not cue[:1].isalpha():
            return Tag(TagRole.TEXT, "", text)
        role = TagRole.SETTING if _STYLE.search(cue) and not named else TagRole.UNKNOWN
        name = "[accent]" if "accent" in cue else "[]"
        return Tag(TagRole.SOUND if _SOUND.search(cue) else role, name, f"{text} ")
    return Tag(_element_role(found, in_document), found["name"], text)


def _element_role(found: re.Match[str], in_document: bool) -> TagRole:
    name = found["name"].lower()
    if found["end"]:
        return TagRole.END
    if name in _SILENT:
        return TagRole.SILENT
    if found["empty"]:
        if name in _SETTINGS:
            return TagRole.SETTING
        return (
            TagRole.SOUND
            if in_document or name in _UNITS or _SOUND.match(name)
            else TagRole.UNKNOWN
        )
    if name in _UNITS:
        return TagRole.UNIT
    if in_document or name in _SPANS or "=" in found["attributes"]:
        return TagRole.SPAN
    if _SOUND.match(name):  # <laugh> never ends
        return TagRole.SOUND
    return TagRole.SPAN if _STYLE.match(name) else TagRole.UNKNOWN


def has_tags(text: str) -> bool:
    """False for certain, or True if it may have."""
    return "<" in text or "[" in text


def tag_at(text: str, at: int, final: bool) -> re.Match[str] | bool:
    """The tag that starts here. Otherwise, whether one may still be arriving."""
    # Only a known tag may run over lines, so that "x <y" holds up no more than its own line.
    begun = _NAME.match(text, at)
    known = begun and (begun[1] is None or begun[1].lower() in _SPANS | _UNITS | _SETTINGS)
    line_end = -1 if known else text.find("\n", at)
    found = TAG.match(text, at, len(text) if line_end < 0 else line_end)
    if found and (final or found["cue"] is None or found.end() < len(text)):
        return found
    return not final and line_end < 0 and _BEGUN.fullmatch(text, at) is not None


def without_tags(text: str, *, keep_sounds: bool = False) -> str:
    """The text with spaces in place of the tags that are not read out, so offsets stay the same."""
    if not has_tags(text):
        return text

    def blank(found: re.Match[str]) -> str:
        role = read_tag(found).role
        heard = role in (TagRole.SOUND, TagRole.UNKNOWN) or (found["name"] or "").lower() == "audio"
        keep = role is TagRole.TEXT or (keep_sounds and heard and role is not TagRole.END)
        return found[0] if keep else " " * len(found[0])

    return TAG.sub(blank, text)


class Markup(NamedTuple):
    """What is in force at one point of a reply."""

    tags: tuple[Tag, ...] = ()
    #: An unknown tag came earlier, so no key can say how the text from here on sounds.
    uncertain: bool = False

    @property
    def opens(self) -> str:
        """What puts it in force at the start of a request."""
        return "".join(tag.text for tag in self.tags if tag.role is not TagRole.UNKNOWN)

    @property
    def closes(self) -> str:
        """What makes a request that ends here well formed."""
        return "".join(f"</{tag.name}>" for tag in reversed(self.tags) if tag.role in _ELEMENTS)

    @property
    def in_document(self) -> bool:
        return any(tag.name == "speak" for tag in self.tags)

    @property
    def in_element(self) -> bool:
        return any(tag.role in _ELEMENTS for tag in self.tags)

    @property
    def in_unit(self) -> bool:
        return any(tag.role is TagRole.UNIT for tag in self.tags)

    @property
    def indivisible(self) -> bool:
        """Whether a cut here might change how the text is read."""
        return any(tag.role in (TagRole.UNIT, TagRole.UNKNOWN) for tag in self.tags)

    def after(self, tag: Tag, *, stacked: bool = False) -> "Markup":
        """`stacked` says that a cue directly follows another, and so adds to it."""
        if tag.role is TagRole.END:
            return self._ended(tag.name.lower())
        if tag.role in (TagRole.SOUND, TagRole.SILENT, TagRole.TEXT):
            return self
        tags = (*(self if stacked else self.without(tag)).tags, tag)
        if len(tags) > MAX_DEPTH or sum(len(it.text) for it in tags) > MAX_IN_FORCE:
            return Markup(self.tags, uncertain=True)
        return Markup(tags, self.uncertain)

    def without(self, tag: Tag) -> "Markup":
        """Less the settings that `tag` replaces. A document's own, such as lexicons, add up."""
        if tag.role is not TagRole.SETTING or tag.name in ("lexicon", "meta", "mstts:silence"):
            return self
        return self._replace(tags=tuple(it for it in self.tags if it[:2] != tag[:2]))

    def past_unknown(self) -> "Markup":
        """Stop waiting for the end tags of unknown tags."""
        known = tuple(tag for tag in self.tags if tag.role is not TagRole.UNKNOWN)
        return self if len(known) == len(self.tags) else Markup(known, uncertain=True)

    def _ended(self, name: str) -> "Markup":
        for at, tag in reversed(list(enumerate(self.tags))):
            if tag.name.lower() == name and tag.role is not TagRole.SETTING:
                outer, inner = self.tags[:at], self.tags[at + 1 :]
                if name == "speak":
                    outer = tuple(it for it in outer if it.role is not TagRole.PROLOG)
                kept = () if self.in_document else inner
                return self._replace(tags=outer + kept)
        return self


_ELEMENTS = (TagRole.SPAN, TagRole.UNIT)
PLAIN = Markup()
