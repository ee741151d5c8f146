"""One mutant for each field that could be left out of each key."""

import copy
import dataclasses
from functools import partial

from tests.testing.mutants import VARIATIONS, Mutant
from voicecache._conversation.answer import AgentPrompt
from voicecache._model.keys import Keys
from voicecache.ports import AudioFormat, Message

_SCOPE = {"tenant": "acme", "subject": "ann", "call": "one", "policy_revision": "p1"}
_ACCESS = {"permissions": frozenset(), "locale": "en-US", "source_revision": "s1"}
_VOICE = {"locale": "en-US", "voice": "ada", "voice_settings": ()}
#: For each key, the fields of the context and the arguments, with a constant to stand for each.
_FIELDS = {
    "response": (_SCOPE | _ACCESS, {"revision": "1", "question": "what"}),
    "speech": (_SCOPE | _VOICE, {"revision": "1", "text": "what"}),
    "tool": (_SCOPE | _ACCESS, {"name": "what", "revision": "1", "arguments": (), "epoch": ""}),
}
#: Where it is not a value from another scope (5), the caller hears noise (4) or other words (11).
_INVARIANTS = dict.fromkeys(("rate", "encoding"), 4)
_INVARIANTS |= dict.fromkeys(("question", "text", "name", "epoch", "history", "tool results"), 11)
#: An epoch is drawn for each of these, and so would keep the keys apart by itself.
_ALSO_IN_THE_EPOCH = ("tenant", "subject", "name")


def _without(field, constant, real, self, context, sharing, **given):
    if field in given:
        given[field] = constant
    else:
        context = copy.copy(context)
        object.__setattr__(context, field, constant)
    if "epoch" in given and field in _ALSO_IN_THE_EPOCH:
        given["epoch"] = ""
    return real(self, context, sharing, **given)


def _without_anonymous(real, self, context, *args, **given):
    return real(self, context.replace(anonymous=False), *args, **given)


def _without_rate(real, *args, format, **given):
    return real(*args, format=AudioFormat(8000, format.encoding), **given)


def _without_encoding(real, *args, format, **given):
    return real(*args, format=AudioFormat(format.rate), **given)


def _with_messages(kept, real, self, **options):
    return real(dataclasses.replace(self, messages=tuple(kept(self.messages))), **options)


def _no_instructions(messages):
    return [it for it in messages if it.role != "system"]


def _no_history(messages):
    asked = max((at for at, it in enumerate(messages) if it.role == "user"), default=0)
    return [it for at, it in enumerate(messages) if at >= asked or it.role == "system"]


def _no_results(messages):
    return [Message(role="tool", content="") if it.role == "tool" else it for it in messages]


def _without_of_tools(place, real, self, **options):
    keyed = real(self, **options)
    return keyed | {"tools": [it[:place] + it[place + 1 :] for it in keyed["tools"]]}


def _mutants():
    for key, (of_context, arguments) in _FIELDS.items():
        for field, constant in (of_context | arguments).items():
            yield key, field, Keys, key, partial(_without, field, constant)
        yield key, "anonymous", Keys, key, _without_anonymous
    yield "speech", "rate", Keys, "speech", _without_rate
    yield "speech", "encoding", Keys, "speech", _without_encoding
    messages = {
        "instructions": _no_instructions,
        "history": _no_history,
        "tool results": _no_results,
    }
    for field, kept in messages.items():
        yield "response", field, AgentPrompt, "keyed", partial(_with_messages, kept)
    for place, field in enumerate(("revision", "description", "schema"), 1):
        yield "response", f"tool {field}", AgentPrompt, "keyed", partial(_without_of_tools, place)


KEY_MUTANTS = {
    f"{field} left out of the {key} key": Mutant(
        _INVARIANTS.get(field, 5), owner, name, replacement, VARIATIONS
    )
    for key, field, owner, name, replacement in _mutants()
}
