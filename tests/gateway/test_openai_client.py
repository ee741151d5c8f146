"""The official client, with only its base URL changed."""

import openai
import pytest

from tests.gateway.hosted import client_of
from tests.gateway.support import chat, front, speech
from tests.vendors import Call, words


async def reply(client, streamed, request):
    if not streamed:
        return await client.chat.completions.create(**request)
    options = {"stream_options": {"include_usage": True}}
    async with client.chat.completions.stream(**request, **options) as stream:
        return await stream.get_final_completion()


@pytest.mark.parametrize("first", [False, True], ids=["whole", "streamed"])
async def test_a_reply_is_stored_once_and_served_in_either_form(vendors, first, tmp_path):
    vendors.reply = lambda body: "We open at nine, café included."
    async with front(vendors.url, store=f"sqlite:///{tmp_path}/db") as proxy:
        async with client_of(proxy) as client:
            replies = [await reply(client, form, chat()) for form in (first, False, True)]
    assert len(vendors.chats) == 1
    for each in replies:
        (choice,) = each.choices
        assert choice.message.content == "We open at nine, café included."
        assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
        assert (each.model, each.usage.total_tokens) == ("llm", 30)


@pytest.mark.parametrize("streamed", [False, True])
async def test_tool_calls_are_passed_on_and_never_stored(proxy, vendors, streamed):
    vendors.reply = lambda body: ["One moment.", Call("book", {"day": "Monday"})]
    request = chat(tools=[{"type": "function", "function": {"name": "book", "strict": True}}])
    async with client_of(proxy) as client:
        replies = [await reply(client, streamed, request) for _ in range(2)]
    calls = [each.choices[0].message.tool_calls[0] for each in replies]
    assert [call.function.arguments for call in calls] == ['{"day": "Monday"}'] * 2
    assert calls[0].id != calls[1].id and len(vendors.chats) == 2


async def test_speech_is_the_same_whole_and_streamed(proxy, vendors):
    async with client_of(proxy) as client:
        async with client.audio.speech.with_streaming_response.create(**speech()) as response:
            streamed = b"".join([chunk async for chunk in response.iter_bytes()])
        whole = await client.audio.speech.create(**speech())
    assert whole.content == streamed and vendors.spoken == ["Hello there."]
    assert vendors.heard(streamed, 24000) == words("Hello there.")


async def test_errors_arrive_as_the_clients_own(proxy, vendors):
    async with client_of(proxy, "wrong") as stranger, client_of(proxy) as client:
        with pytest.raises(openai.AuthenticationError):
            await reply(stranger, False, chat())
        with pytest.raises(openai.BadRequestError) as bad:
            await reply(client, False, chat(messages=[]))
        vendors.fail("there", kind="chat")
        with pytest.raises(openai.APIError):
            await reply(client, True, chat())
        assert (await reply(client, True, chat())).choices[0].message.content == "Hello there."
    assert bad.value.param == "messages" and len(vendors.chats) == 2


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_semantic_tiers_path_passes_on_tools_and_failures(vendors, streamed):
    state = {"extra_headers": {"VoiceCache-Dialogue-State": "menu"}}
    tools = [{"type": "function", "function": {"name": "book", "strict": True}}]
    async with front(vendors.url, answers={"learn": False}) as proxy, client_of(proxy) as client:
        vendors.reply = lambda body: ["One moment.", Call("book", {"day": "Monday"})]
        for _ in range(2):
            (choice,) = (await reply(client, streamed, chat(tools=tools) | state)).choices
            assert (choice.message.content, choice.finish_reason) == ("One moment.", "tool_calls")
            assert choice.message.tool_calls[0].function.arguments == '{"day": "Monday"}'
        vendors.reply = lambda body: "Hello there."
        vendors.fail("there", "drop", kind="chat")
        with pytest.raises(Exception, match=r"502|peer closed|Connection error"):
            await reply(client, streamed, chat() | state)
        replies = [await reply(client, streamed, chat() | state) for _ in range(2)]
    assert [each.choices[0].message.content for each in replies] == ["Hello there."] * 2
    assert len(vendors.chats) == 4 and replies[1].usage.total_tokens == 0
