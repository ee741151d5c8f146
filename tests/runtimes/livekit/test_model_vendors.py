"""Model steps through a real plugin of each vendor's API, and what their keys must show."""

import json
import re

import openai as openai_sdk
import pytest
from anthropic import AsyncAnthropic
from google.genai.types import HttpOptions
from livekit.agents import function_tool
from livekit.plugins import anthropic, aws, google, openai

from tests.vendors import Call, words
from tests.vendors.models import SIGNATURE
from voicecache.ports import Message
from voicecache.runtimes.livekit import CachedCall
from voicecache.runtimes.livekit._model_prompt import PluginRequest
from voicecache.runtimes.livekit._options import describe

APIS = ["openai", "anthropic", "gemini", "bedrock"]


def model(api, url, key="test", headers=None, region="eu-west-1"):
    if api == "openai":
        client = openai_sdk.AsyncOpenAI(api_key=key, base_url=f"{url}/v1", default_headers=headers)
        return openai.LLM(model="chat", client=client)
    if api == "anthropic":
        client = AsyncAnthropic(api_key=key, base_url=url, default_headers=headers)
        return anthropic.LLM(api_key=key, client=client)
    if api == "gemini":
        where = HttpOptions(base_url=url, headers=headers)
        return google.LLM(model="gemini-3-flash", api_key=key, vertexai=False, http_options=where)
    return aws.LLM(model="chat", api_key=key, api_secret=key, region=region)


@function_tool
@CachedCall.read(revision="1", ttl=60)
async def balance():
    """The caller's balance."""
    return "thirty"


@pytest.mark.parametrize("api", APIS)
async def test_a_read_is_replayed_in_a_form_that_the_vendor_takes_back(rig, monkeypatch, api):
    vendors = rig.vendors
    monkeypatch.setenv("AWS_ENDPOINT_URL", vendors.url)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", vendors.url)  # for the plugin's warm-up request
    vendors.reply = lambda body: "It is 30." if "thirty" in json.dumps(body) else Call("balance")
    for _ in range(2):
        line = await rig.line(model=model(api, vendors.url), tools=[balance])
        assert (await line.ask("balance"), len(vendors.chats)) == (words("It is 30"), 2)
    await line.ask("thanks")
    (call,) = [it for it in line.session.history.items if it.type == "function_call"]
    assert re.fullmatch("[a-zA-Z0-9]{9}", call.call_id)
    assert (SIGNATURE in json.dumps(vendors.chats[-1])) == (api == "gemini")


@pytest.mark.parametrize("api", APIS)
async def test_routes_are_keyed_and_credentials_are_not(api):
    def keyed(**options):
        return describe(model(api, "http://127.0.0.1:9", **options), None)

    headers = {"X-Portkey-Config": "one", "X-Portkey-Api-Key": "old"}
    rotated = headers | {"X-Portkey-Api-Key": "new", "Authorization": "Bearer new"}
    other = {"headers": headers | {"X-Portkey-Config": "two"}, "region": "us-west-2"}
    assert keyed(headers=headers) == keyed(key="new", headers=rotated) != keyed(**other)


@pytest.mark.parametrize("socket", [True, False])
async def test_the_path_of_a_responses_url_is_keyed(socket):
    def keyed(path):
        url = f"http://127.0.0.1:9/{path}/v1"
        return describe(openai.responses.LLM(api_key="k", base_url=url, use_websocket=socket), None)

    assert keyed("a") == keyed("a") != keyed("b")


async def test_an_extended_prompt_is_the_real_turns_and_fires_no_event(rig):
    rig.vendors.reply = lambda body: "30." if "thirty" in json.dumps(body) else Call("balance")
    plugin, events = rig.model(), []
    line = await rig.line(model=plugin, tools=[balance])
    line.session.llm.on("metrics_collected", events.append)

    def prompt(items, **arguments):
        return PluginRequest(
            plugin=plugin, options=None, items=items, tools=[balance], arguments=arguments
        ).prompt()

    guess = prompt([]).extended([Message(role="user", content="balance")])
    call, _ = [item async for item in guess.send()]
    result = Message(role="tool", content="thirty", tool_call_id=call.id)
    guess = guess.extended([Message(role="assistant", tool_calls=(call,)), result])
    await line.ask("balance")
    items = [it for it in line.session.history.items if "agent" not in it.type][:-1]
    real = prompt(items, tool_choice="auto")  # as a session asks after a tool's result
    assert guess.keyed(without_question=False) == real.keyed(without_question=False)
    assert (len(rig.vendors.chats), len(events)) == (3, 2)
