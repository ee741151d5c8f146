from voicecache._call.ahead.matching import match
from voicecache._call.prompt import Model
from voicecache._call.tools import Offer, Reading
from voicecache._guesses.words import Wording
from voicecache.runtimes._prompt import ChatPrompt


def after(*results):
    """A request after steps that each called a tool under the same id."""
    call = {"id": "call_0", "function": {"name": "balance", "arguments": "{}"}}
    chat = [{"role": "user", "content": "balance"}]
    for result in results:
        chat += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_0", "content": result},
        ]
    prompt = ChatPrompt(chat=chat, offers=[], settings=None, sender=None, extend=None)
    return match(Model(revision="1"), prompt, Wording("en", {}, {}))


def test_every_result_counts_when_a_server_repeats_its_call_ids():
    assert after("100", "ok") == after("100", "ok") != after("70", "ok")


def test_a_standalone_question_is_matched_on_the_tools_that_it_is_sent_with():
    def alone(schema):
        public = Reading(revision="1", ttl=60, sharing="tenant")
        offers = [Offer("pay", {}, None), Offer("hours", schema, public)]
        chat = [{"role": "assistant", "content": "Hi."}, {"role": "user", "content": "hours"}]
        prompt = ChatPrompt(chat=chat, offers=offers, settings=None, sender=None, extend=None)
        return match(Model(revision="1", standalone=True), prompt, Wording("en", {}, {}))

    assert alone("old") == alone("old") != alone("new")
