"""A complete agent on a WebSocket, in an aiohttp server of your own. Copy it and change it.

    export CHAT_URL=http://127.0.0.1:11434/v1 CHAT_MODEL=llama3.2
    export SPEECH_URL=http://127.0.0.1:8880/v1 SPEECH_MODEL=kokoro VOICE=af_heart
    export CALLER_KEY=$(python -c 'import secrets; print(secrets.token_urlsafe())')
    python adapters/websocket_agent.py    # ws://127.0.0.1:8401/talk

`open_agent` and `converse` also suit `voicecache serve`, which then does the authentication.
"""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from pydantic import BaseModel

from voicecache import Agent, Context, LeasedAuthority, Sharing, Tool, VoiceCache
from voicecache.providers import OpenAIChat, OpenAISpeech
from voicecache.runtimes import websocket

AGENT = web.AppKey("agent", Agent)
#: Stands in for your database. Take a customer out, and their calls stop within the lease.
PARCELS = {("acme", "customer-1"): "out for delivery"}


class NoArguments(BaseModel):
    pass


@Tool.read(NoArguments, revision="1", ttl=60, permission="parcels")
async def parcel_status(context: Context, arguments: NoArguments) -> object:
    """Where the caller's parcel is."""
    return {"status": PARCELS[context.tenant, context.subject]}


async def is_customer(context: Context, action: str) -> bool:
    return (context.tenant, context.subject) in PARCELS


@asynccontextmanager
async def open_agent(cache: VoiceCache) -> AsyncIterator[Agent]:
    env = os.environ
    async with (
        OpenAIChat(
            env["CHAT_URL"], model=env["CHAT_MODEL"], revision="1", api_key=env.get("CHAT_KEY")
        ) as model,
        OpenAISpeech(
            env["SPEECH_URL"],
            model=env["SPEECH_MODEL"],
            revision="1",
            api_key=env.get("SPEECH_KEY"),
        ) as voice,
    ):
        yield Agent(
            cache,
            responder=model,
            synthesizer=voice,
            authority=LeasedAuthority(is_customer),
            instructions="You track parcels. Reply in one or two short spoken sentences.",
            tools=[parcel_status],
        )


async def converse(call: websocket.WebSocketCall) -> None:
    call.say("Parcel line, how can I help?", sharing=Sharing.TENANT)
    call.on_hear = call.conversation.hear
    async for text in call:
        if text.strip(" .!").casefold() == "goodbye":
            call.conversation.interrupt()
            await call.say("Goodbye.", sharing=Sharing.TENANT)
            return
        call.ask(text)


def authenticate(request: web.Request) -> Context:
    """Replace this with your own sessions. Nothing that the client claims may enter the context."""
    key = websocket.presented_key(request).encode(errors="replace")
    if not key or not secrets.compare_digest(key, os.environ["CALLER_KEY"].encode()):
        raise web.HTTPUnauthorized
    return Context(
        tenant="acme",
        subject="customer-1",
        permissions=["parcels"],
        locale="en-US",
        voice=os.environ["VOICE"],
        policy_revision="1",
        source_revision="1",
    )


async def talk(request: web.Request) -> web.StreamResponse:
    return await websocket.handle(request, request.app[AGENT], authenticate(request), converse)


def build_app(store: str = "sqlite:///voicecache.db") -> web.Application:
    async def lifetime(app: web.Application) -> AsyncIterator[None]:
        async with VoiceCache(store) as cache, open_agent(cache) as app[AGENT]:
            yield

    app = web.Application()
    app.cleanup_ctx.append(lifetime)
    app.router.add_get("/talk", talk)
    return app


if __name__ == "__main__":
    web.run_app(build_app(), host="127.0.0.1", port=8401, shutdown_timeout=5)
