"""Other tests trust the emulators, so check that they can tell right audio from wrong."""

import json

import aiohttp
import numpy as np
import openai
import pytest
import soxr

from tests.vendors import Call, Vendors, words

TEXT = "No, no, your balance is 12 dollars."


@pytest.fixture
async def vendors():
    async with Vendors() as vendors:
        yield vendors


@pytest.fixture
async def client(vendors):
    async with openai.AsyncOpenAI(api_key="test", base_url=vendors.url + "/v1") as client:
        yield client


async def speak(client):
    options = {"model": "tts", "voice": "alloy", "response_format": "pcm"}
    return (await client.audio.speech.create(input=TEXT, **options)).content


async def test_words_survive_resampling_gain_and_trimming(vendors, client):
    samples = np.frombuffer(await speak(client), "<i2")
    changed = (soxr.resample(samples, 24000, 8000) // 4)[150:-150]
    assert vendors.heard(changed.tobytes(), 8000) == words(TEXT)
    assert set(vendors.voices(changed.tobytes(), 8000)) == {"alloy"}


async def test_audio_at_the_wrong_rate_does_not_decode(vendors, client):
    assert not set(vendors.heard(await speak(client), 8000)) & set(words(TEXT))


async def test_a_planned_failure_happens_once(vendors, client):
    vendors.fail("No")
    with pytest.raises(openai.InternalServerError):
        await speak(client)
    assert vendors.heard(await speak(client), 24000) == words(TEXT)


async def test_chat_streams_text_and_calls(vendors, client):
    vendors.reply = lambda body: ["One moment.", Call("balance", {"account": "savings"})]
    async with client.chat.completions.stream(model="chat", messages=[]) as stream:
        message = (await stream.get_final_completion()).choices[0].message
    assert message.content == "One moment."
    assert json.loads(message.tool_calls[0].function.arguments) == {"account": "savings"}


@pytest.mark.parametrize(
    ("path", "messages", "last"),
    [
        (
            "/tts/websocket",
            [{"transcript": TEXT, "voice": {"id": "a"}, "output_format": {"sample_rate": 8000}}],
            "done",
        ),
        (
            "/v1/text-to-speech/a/multi-stream-input?output_format=mp3_22050_32",
            [{"text": " "}, {"text": TEXT}, {"close_context": True}],
            "isFinal",
        ),
    ],
)
async def test_a_context_ends_after_its_last_word(vendors, path, messages, last):
    async with aiohttp.ClientSession() as session, session.ws_connect(vendors.url + path) as socket:
        for message in messages:
            await socket.send_json(message | {"context_id": "one"})
        replies = [await socket.receive_json() for _ in range(len(TEXT.split()) + 1)]
    assert [bool(reply[last]) for reply in replies] == [False] * len(TEXT.split()) + [True]
    assert vendors.spoken == [TEXT]
