"""Servers that depart from OpenAI's format, and errors that must hold no key."""

import asyncio
import traceback

import pytest

from tests.providers.test_openai import event, respond, serving
from voicecache import AudioFormat, InputError, ProviderError
from voicecache.ports import Done, SpeechRequest, ToolCall
from voicecache.providers import OpenAIChat, OpenAISpeech

KEY = "synthetic-key"


def part(place, id=None, **function):
    return event({"tool_calls": [place | {"id": id, "function": function}]})


@pytest.mark.parametrize("place", [{"index": 0}, {"index": None}, {}], ids=str)
async def test_calls_that_only_their_ids_tell_apart_stay_apart(place):
    chunks = [
        part(place, "a", name="hours", arguments="{"),
        part(place, arguments="}"),
        part(place, "b", name="hours", arguments='{"day"'),
        part(place, "b", name="hours", arguments=":1}"),
        event(finish="stop"),
    ]
    async with serving(chunks) as (url, _):
        assert await respond(url) == [
            ToolCall(id="a", name="hours", arguments="{}"),
            ToolCall(id="b", name="hours", arguments='{"day":1}'),
            Done(),
        ]


@pytest.mark.parametrize("finish", ["eos", "eos_token"])
async def test_other_names_for_a_natural_end_are_not_a_cut(finish):
    async with serving([event({"content": "Hi."}), event(finish=finish)]) as (url, _):
        assert await respond(url) == ["Hi.", Done()]


async def test_a_long_event_is_read_whole():
    text = "x" * 500_000
    async with serving([event({"content": text}, "stop")]) as (url, _):
        assert await respond(url) == [text, Done()]


@pytest.mark.parametrize("kind", ["audio/mp3", "audio/opus", "audio/webm", "audio/mp4"])
async def test_compressed_audio_is_not_taken_for_samples(kind):
    request = SpeechRequest(text="Hi.", locale="en", voice="ada", format=AudioFormat(8000))
    async with (
        serving([bytes(800)], content_type=kind) as (url, _),
        OpenAISpeech(url, model="m", revision="1") as voice,
    ):
        with pytest.raises(ProviderError, match="not PCM"):
            await anext(voice.synthesize(request))


async def test_no_cause_of_an_error_holds_the_key():
    async def not_http(reader, writer):
        await reader.readuntil(b"}]}")
        writer.write(b"junk\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(not_http, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1?key={KEY}"
        with pytest.raises(ProviderError) as error:
            await respond(url, api_key=KEY, retries=0)
    assert KEY not in "".join(traceback.format_exception(error.value)) + repr(error.value.__cause__)


@pytest.mark.parametrize(
    ("url", "key"), [("http://127.0.0.1:1/v1", f"{KEY}\n"), ("http://a:b@127.0.0.1:1/v1", KEY)]
)
def test_a_key_that_no_request_could_carry_is_refused_at_once(url, key):
    with pytest.raises(InputError, match="api_key") as error:
        OpenAIChat(url, model="m", revision="1", api_key=key)
    assert KEY not in str(error.value)
