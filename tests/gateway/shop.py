"""An application, as a configuration names one."""

import asyncio

from pydantic import BaseModel

from voicecache import Agent, AllowAll, Tool
from voicecache.ports import ToolCall
from voicecache.runtimes.twilio import KeyPress
from voicecache.testing import FakeResponder, FakeSynthesizer

log = []


class Nothing(BaseModel):
    pass


@Tool.write(Nothing, revision="1", confirm=lambda *_: asyncio.sleep(0, True))
async def order(context, arguments, key):
    """Takes until the test says so."""
    log.append(done := asyncio.Event())
    await done.wait()


def reply(request):
    text = request.messages[-1].content
    return [ToolCall(name="order", arguments="{}")] if text == "order" else text


def agent(cache):
    return Agent(
        cache,
        synthesizer=FakeSynthesizer(delay=0),
        responder=FakeResponder(reply, delay=0),
        authority=AllowAll(),
        tools=[order],
    )


async def ask_and_log(call):
    log.append(await call.ask(await anext(call)))


async def name_the_caller(call):
    caller = call.conversation.context
    async for event in call:
        if isinstance(event, KeyPress):
            call.conversation.say(f"{caller.tenant} {caller.subject} " + "and on " * 100)


def voice():
    return FakeSynthesizer(delay=0.15)
