"""Google's plugin, LiveKit's gateway, and voices that have a backup."""

from types import SimpleNamespace

import pytest
from livekit.agents import inference, tts
from livekit.plugins import google

from tests.vendors import words
from voicecache._emulators.cartesia import Speech

TEXT = "Your parcel left today."


def gateway(rig, model="cartesia/sonic-3", **options):
    plugin = inference.TTS(
        model,
        voice="alloy",
        base_url=rig.vendors.url + "/sockets/livekit",
        api_key="test",
        api_secret="a dummy secret of thirty-two bytes",
        http_session=rig.http,
        **options,
    )
    rig._stack.push_async_callback(plugin.aclose)
    return plugin


async def test_google_is_keyed_on_its_voice_and_not_its_credentials(rig, monkeypatch):
    class Client:
        """Stands in for the gRPC client, which the plugin makes on first use."""

        from_service_account_info = classmethod(lambda kind, *_, **__: kind())

        async def streaming_synthesize(self, requests, timeout):
            async def responses():
                voice = (await anext(requests)).streaming_config.voice.name
                async for request in requests:
                    speech = Speech("google", request.input.text, voice, 24000, {})
                    async for _, pcm in rig.vendors.say(speech):
                        yield SimpleNamespace(audio_content=pcm)

            return responses()

    monkeypatch.setattr(google.tts.texttospeech, "TextToSpeechAsyncClient", Client)
    for key in ("old", "new"):
        plugin = google.TTS(voice_name="ada", credentials_info={"private_key": key})
        line = await rig.line(plugin)
        assert await line.say(TEXT) == await line.say(TEXT) == words(TEXT)
    plugin.update_options(voice_name="bob")
    assert await line.say(TEXT) == words(TEXT)
    assert ([it.voice for it in rig.vendors.speech], line.errors) == (["ada", "bob"], [])


async def test_the_gateways_word_times_cut_out_a_clause(rig):
    line = await rig.line(gateway(rig, extra_kwargs={"add_timestamps": True}))
    await line.say("Welcome back to the shop, your parcel left today.")
    assert await line.say("Welcome back to the shop,") == words("Welcome back to the shop")
    assert (len(rig.vendors.spoken), line.errors) == (1, [])


async def test_a_gateway_request_that_fails_midway_is_not_stored(rig):
    rig.vendors.fail("today")
    line = await rig.line(gateway(rig))
    await line.say(TEXT)
    assert await line.say(TEXT) == await line.say(TEXT) == words(TEXT)
    assert (len(rig.vendors.spoken), len(line.errors)) == (2, 1)


async def test_nothing_is_stored_of_a_session_once_the_gateway_has_used_a_backup_voice(rig):
    rig.vendors.backup_voice = "backup"
    line = await rig.line(gateway(rig))
    for text in (TEXT, "It arrives on Friday."):
        assert await line.say(text) == words(text)
    line = await rig.line(gateway(rig))
    for text in (TEXT, "It arrives on Friday.", TEXT):
        await line.say(text)
        assert set(rig.vendors.voices(line.ear.played, 24000)) == {"alloy"}
    assert len(rig.vendors.spoken) == 4


@pytest.mark.parametrize("options", [None, lambda: {"voice": "ada"}])
async def test_a_plugin_with_backup_voices_passes_through(rig, options, caplog):
    line = await rig.line()
    async with tts.FallbackAdapter([rig.plugin(), rig.plugin(voice="bob")]) as either:
        for plugin in (
            either,
            tts.StreamAdapter(tts=either),
            gateway(rig, fallback="deepgram/aura-2:asteria"),
        ):
            assert line.call.tts(plugin, revision="1", options=options) is plugin
    assert "which of its voices spoke" in caplog.text


async def test_inside_a_fallback_adapter_each_voice_has_its_own_entries(rig):
    line, heard = await rig.line(), []
    rig.vendors.fail("your")
    for _ in range(2):
        inner = [line.call.tts(rig.plugin("openai", voice=it), revision="1") for it in "ab"]
        async with tts.FallbackAdapter(inner, max_retry_per_tts=0) as either:
            async with either.synthesize(TEXT) as stream:
                heard += {*rig.vendors.voices((await stream.collect()).data.tobytes(), 24000)}
        await rig.cache.flush()
    assert heard == ["b", "a"]
