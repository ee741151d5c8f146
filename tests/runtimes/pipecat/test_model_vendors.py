"""Model steps through a real service of each vendor's API, against the emulators."""

import asyncio
import json
import re

import pytest
from anthropic import AsyncAnthropic
from google.genai.types import HttpOptions
from pipecat.adapters.llm.schemas.tools_schema import AdapterType, ToolsSchema
from pipecat.frames.frames import (
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMUpdateSettingsFrame,
    MetricsFrame,
)
from pipecat.metrics.metrics import LLMUsageMetricsData
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services.anthropic.llm import AnthropicLLMService
from pipecat.services.aws.llm import AWSBedrockLLMService
from pipecat.services.google.llm import GoogleLLMService
from pipecat.services.mistral.llm import MistralLLMService
from pipecat.services.nvidia.llm import NvidiaLLMService
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.responses.llm import (
    OpenAIResponsesHttpLLMService,
    OpenAIResponsesLLMService,
)
from pipecat.services.sambanova.llm import SambaNovaLLMService

from tests.runtimes.pipecat.rig import Line, until
from tests.vendors import Call, Truncated
from tests.vendors.models import SIGNATURE, Thought
from voicecache import Settings, VoiceCache
from voicecache.ports import Done, Message
from voicecache.runtimes.pipecat._model_prompt import prompt_for

KINDS = {
    "openai": OpenAILLMService,
    "sambanova": SambaNovaLLMService,
    "mistral": MistralLLMService,
    "nvidia": NvidiaLLMService,
    "anthropic": AnthropicLLMService,
    "gemini": GoogleLLMService,
    "bedrock": AWSBedrockLLMService,
    "responses": OpenAIResponsesHttpLLMService,
    "responses-ws": OpenAIResponsesLLMService,
}
APIS = [name for name in KINDS if name not in ("mistral", "nvidia")]
every_prepared_api = pytest.mark.parametrize("api", [it for it in APIS if it != "responses-ws"])
every_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture(autouse=True)
def bedrock_on_loopback(monkeypatch, vendors):
    monkeypatch.setenv("AWS_ENDPOINT_URL", vendors.url)


def service(api, vendors, kind=None, key="test", headers=None, path="/v1", region="eu-west-1"):
    kind = kind or KINDS[api]
    options = {"api_key": key, "base_url": vendors.url + path, "default_headers": headers}
    if api == "anthropic":
        client = AsyncAnthropic(api_key=key, base_url=vendors.url, default_headers=headers)
        options = {"api_key": key, "client": client}
    elif api == "gemini":
        where = HttpOptions(base_url=vendors.url, headers=headers)
        options = {"api_key": key, "http_options": where}
    elif api == "bedrock":
        options = {"aws_access_key": key, "aws_secret_key": key, "aws_region": region}
    elif api == "responses-ws":
        options = {"api_key": key, "base_url": vendors.url, "ws_url": vendors.ws_url + path}
        options["ws_url"] += "/responses"
    return kind(settings=kind.Settings(model="chat", system_instruction="Be brief."), **options)


async def agreed(context, arguments, history):
    return True


def dial(cache, vendors, api, *, subject="ann", standalone=False, **options):
    line = Line(cache, vendors, subject=subject)
    line.llm = line.call.llm(service(api, vendors, **options), revision="1", standalone=standalone)
    line.runs, line.pushed = [], []
    line.llm.add_event_handler("on_after_push_frame", lambda _, frame: line.pushed.append(frame))

    @line.call.read(revision="1", ttl=60)
    async def balance(params, account: str):
        """The caller's balance."""
        await params.result_callback({"balance": 30})

    @line.call.write(revision="1", confirm=agreed)
    async def pay(params):
        """Pay the bill."""
        line.runs.append("pay")
        await params.result_callback("paid")

    line.chat.set_tools([balance, pay])
    return line


async def ask(cache, vendors, api, *questions, steps=1, **options):
    async with dial(cache, vendors, api, **options).running() as line:
        for question in questions:
            await line.ask(question, steps=steps)
    await cache.flush()
    return line


def said(line):
    messages = [it for it in line.chat.messages if isinstance(it, dict)]
    return [it["content"] for it in messages if it["role"] == "assistant" and it.get("content")]


def reading(*first):
    proposal = [*first, Call("balance", {"account": "savings"})]
    return lambda body: "It is 30." if re.search(r'balance\\?": 30', json.dumps(body)) else proposal


@pytest.mark.parametrize("api", KINDS)
async def test_a_repeated_call_makes_no_request_and_is_framed_once(cache, vendors, api):
    for _ in range(2):
        line = await ask(cache, vendors, api, "hi", "again")
        assert (said(line), line.errors, len(vendors.chats)) == (["Hello there."] * 2, [], 2)
        marks = (LLMFullResponseStartFrame, LLMFullResponseEndFrame)
        assert [type(it) for it in line.pushed if type(it) in marks] == [*marks, *marks]


@pytest.mark.parametrize("api", KINDS)
async def test_a_read_is_replayed_in_a_form_that_the_vendor_takes_back(cache, vendors, api):
    vendors.reply = reading()
    await ask(cache, vendors, api, "balance", steps=2)
    async with dial(cache, vendors, api).running() as line:
        await line.ask("balance", steps=2)
        assert (said(line), line.errors, len(vendors.chats)) == (["It is 30."], [], 2)
        await line.ask("thanks")
    (result,) = [it for it in line.chat.messages if isinstance(it, dict) and it["role"] == "tool"]
    assert re.fullmatch("[a-zA-Z0-9]{9}", result["tool_call_id"])
    assert "savings" in json.dumps(vendors.chats[-1])
    if api == "gemini":
        parts = [part for it in vendors.chats[-1]["contents"] for part in it["parts"]]
        assert [it["thoughtSignature"] for it in parts if "functionCall" in it] == [SIGNATURE]


@every_api
@pytest.mark.parametrize("how", ["broken", "truncated"])
async def test_an_incomplete_step_is_spoken_and_not_stored(cache, vendors, api, how):
    if how == "broken":
        vendors.fail("there", kind="chat")
    else:
        vendors.reply = lambda body: Truncated("Hello")
    assert said(await ask(cache, vendors, api, "hi")) == ["Hello"]
    await ask(cache, vendors, api, "hi")
    assert len(vendors.chats) == 2


@every_api
async def test_a_write_runs_only_from_a_whole_step_which_is_never_stored(cache, vendors, api):
    vendors.reply = lambda body: [Truncated("Paying"), Call("pay")]
    assert (await ask(cache, vendors, api, "pay")).runs == []
    vendors.reply = lambda body: "Done." if "paid" in json.dumps(body) else Call("pay")
    for _ in range(2):
        vendors.chats.clear()
        assert (await ask(cache, vendors, api, "pay", steps=2)).runs == ["pay"]
        assert "paid" not in json.dumps(vendors.chats[0])


@every_api
async def test_an_interrupted_step_is_not_stored_and_does_not_answer_the_next(cache, vendors, api):
    vendors.reply = lambda body: "Second." if "two" in json.dumps(body) else "First answer here."
    hold = vendors.hold("answer", kind="chat")
    async with dial(cache, vendors, api).running() as line:
        await line.ask("one", steps=0)
        await hold.reached.wait()
        await line.barge_in()
        hold.release()
        await line.ask("two", steps=0)
        await until(lambda: "Second." in said(line))
    assert "here" not in str(said(line))
    await ask(cache, vendors, api, "one")
    assert len(vendors.chats) == 3


@every_api
async def test_a_standalone_turn_is_sent_without_history_or_private_tools(cache, vendors, api):
    for name in ("ann", "bob"):
        questions = f"I am {name}", "when do you open"
        await ask(cache, vendors, api, *questions, subject=name, standalone=lambda it: "open" in it)
    _, shared, _ = map(json.dumps, vendors.chats)
    assert "Be brief." in shared and "when do you open" in shared
    assert not re.search(f"I am|balance|Hello|{SIGNATURE}", shared)


@every_api
async def test_settings_and_routes_are_keyed_and_credentials_are_not(cache, vendors, api):
    await ask(cache, vendors, api, "hi")
    await ask(cache, vendors, api, "hi", key="rotated", headers={"X-Portkey-Api-Key": "new"})
    assert len(vendors.chats) == 1
    route = {"bedrock": {"region": "us-west-2"}, "responses-ws": {"path": "/eu"}}.get(api)
    await ask(cache, vendors, api, "hi", **route or {"headers": {"X-Portkey-Config": "other"}})
    async with dial(cache, vendors, api).running() as line:
        await line.send(LLMUpdateSettingsFrame(delta=line.llm.Settings(temperature=0.3)))
        await until(lambda: line.llm.settings.temperature == 0.3)
        await line.ask("hi")
    assert len(vendors.chats) == 3


@every_api
async def test_usage_is_reported_for_a_live_step_alone(cache, vendors, api):
    for expected in ([30], []):
        line = dial(cache, vendors, api)
        line.params = {"enable_metrics": True, "enable_usage_metrics": True}
        async with line.running():
            await line.ask("hi")
        await cache.flush()
        metrics = [it for frame in line.pushed if type(frame) is MetricsFrame for it in frame.data]
        usage = [it.value.total_tokens for it in metrics if type(it) is LLMUsageMetricsData]
        assert usage == expected


@every_prepared_api
async def test_a_prompt_can_be_sent_with_nothing_reaching_the_pipeline(cache, vendors, api):
    line = dial(cache, vendors, api)
    line.params = {"enable_metrics": True, "enable_usage_metrics": True}
    async with line.running():
        await line.ask("hi")
        await line.drain()
        line.pushed.clear()
        vendors.reply = lambda body: ["Paying now.", Call("pay")]
        guess = LLMContext([{"role": "user", "content": "pay"}], line.chat.tools)
        prompt = await prompt_for(line.llm, guess)
        *text, call, done = [item async for item in prompt.send()]
        assert ("".join(text), call.name, done) == ("Paying now.", "pay", Done(tokens=30))
        vendors.fail("now", kind="chat")
        (broken,) = await asyncio.gather(_last(prompt.send()), return_exceptions=True)
        assert isinstance(broken, Exception) or broken.truncated
        assert (line.pushed, line.errors, line.runs) == ([], [], [])


@every_prepared_api
async def test_an_extended_prompt_is_the_one_that_the_real_turn_makes(cache, vendors, api):
    vendors.reply = reading()
    async with dial(cache, vendors, api).running() as line:
        start = await prompt_for(line.llm, line.chat)
        guess = start.extended([Message(role="user", content="balance")])
        call = [item async for item in guess.send()][-2]
        result = Message(role="tool", content='{"balance": 30}', tool_call_id=call.id)
        guess = guess.extended([Message(role="assistant", tool_calls=(call,)), result])
        await line.ask("balance", steps=2)
        through = next(at for at, it in enumerate(line.chat.messages) if "tool_call_id" in str(it))
        real = await prompt_for(
            line.llm, LLMContext(line.chat.messages[: through + 1], line.chat.tools)
        )
    keys = [json.dumps(it.keyed(without_question=False)) for it in (guess, real)]
    assert keys[0] == keys[1] and start.only([], [0, 1]).keyed(without_question=False)


async def _last(items):
    return [item async for item in items][-1]


async def test_a_proposal_that_needs_its_reasoning_back_is_not_stored(cache, vendors):
    vendors.reply = reading(Thought("Look it up."))
    for _ in range(2):
        await ask(cache, vendors, "anthropic", "balance", steps=2)
    assert [SIGNATURE in json.dumps(it) for it in vendors.chats] == [False, True, False]


@pytest.mark.parametrize(
    ("api", "why"), [("anthropic", "reasoning"), ("responses-ws", "at a time")]
)
async def test_a_step_that_cannot_be_prepared_is_left_to_its_turn(vendors, caplog, api, why):
    vendors.reply = reading(Thought("Look it up.")) if api == "anthropic" else reading()
    async with VoiceCache("memory://", settings=Settings(ahead=1)) as cache:
        async with dial(cache, vendors, api).running() as line:
            line.call.prepare(ask="balance")
            await until(lambda: why in caplog.text)
            await line.ask("balance", steps=2)
    assert (said(line), line.errors) == (["It is 30."], [])
    assert (SIGNATURE in json.dumps(vendors.chats[-1])) == (api == "anthropic")


async def test_a_step_with_a_tool_that_the_vendor_runs_passes_through(cache, vendors, caplog):
    for _ in range(2):
        line = dial(cache, vendors, "gemini")
        line.chat.set_tools(ToolsSchema([], {AdapterType.GEMINI: [{"google_search": {}}]}))
        async with line.running():
            await line.ask("hi")
        await cache.flush()
        assert said(line) == ["Hello there."]
    assert len(vendors.chats) == 2 and "a tool that the provider runs" in caplog.text


@pytest.mark.parametrize(
    ("api", "method"), [("openai", "_process_context"), ("anthropic", "_get_llm_invocation_params")]
)
async def test_a_subclass_that_changes_the_request_passes_through(
    cache, vendors, caplog, api, method
):
    async def retrieving(self, context):
        found = {"role": "user", "content": f"The caller owes {len(vendors.chats)}."}
        return await getattr(KINDS[api], method)(self, LLMContext([*context.messages, found]))

    kind = type("Retrieving", (KINDS[api],), {method: retrieving})
    vendors.reply = lambda body: re.search(r"owes \d", json.dumps(body))[0]
    for owed in range(2):
        assert said(await ask(cache, vendors, api, "hi", kind=kind)) == [f"owes {owed}"]
    assert f"it overrides {method}" in caplog.text
