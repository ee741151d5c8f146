"""Which stored keys a purge by tenant, subject, tool or text has to reach."""

from voicecache._fills import audience
from voicecache._model.context import checked_name
from voicecache._model.errors import InputError
from voicecache._model.keys import Keys
from voicecache._speech.text.normalisation import checked_text, normalise
from voicecache._speech.text.opening import openings
from voicecache._speech.text.segmenter import segment
from voicecache.ports import Selector

MAX_TOPICS = 256


def selectors(
    keys: Keys, tenant: str, subject: str | None, tool: str | None, text: str | None
) -> list[Selector]:
    if tool is not None and text is not None:
        raise InputError("purge by tool or by text, not both at once")
    everything = Selector(keys.tenant(checked_name("tenant", tenant)))
    scope = everything
    if subject is not None:
        scope = scope._replace(owner=keys.owner(tenant, checked_name("subject", subject)))
    if tool is not None:
        return [scope._replace(topic=keys.tool_topic(tenant, checked_name("tool", tool)))]
    if text is not None:
        topics = dict.fromkeys(keys.text_topic(tenant, each) for each in _stored_forms(text))
        return [scope._replace(topic=topic) for topic in topics]
    if subject is not None:
        # The counts toward sharing hold a digest of the subject, which no key reveals.
        return [scope, everything._replace(kind=audience.KIND)]
    return [scope]


def _stored_forms(text: str) -> list[str]:
    """The text as a question, and each run of clauses or opening that speech may have stored."""
    forms = [normalise(checked_text(text)), text]
    sentence: list[str] = []
    for clause in segment(text):
        sentence.append(clause.text)
        forms += [" ".join(sentence[start:]) for start in range(len(sentence))]
        forms += openings(clause.text)
        if len(forms) > MAX_TOPICS:
            raise InputError("that text is too long for one purge; give a few sentences at a time")
        if clause.ends_sentence:
            sentence = []
    return forms
