"""An upstream with OpenAI's other routes, which keeps responses as OpenAI does."""

import itertools
import json
from contextlib import asynccontextmanager

import openai
from aiohttp import web

from tests.gateway.support import front
from tests.runtimes.sockets.peers import serving
from tests.vendors.models import server_event

USAGE = {
    "input_tokens": 20,
    "output_tokens": 10,
    "total_tokens": 30,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}


def said(text, **more):
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return {"type": "message", "role": "assistant", "status": "completed", "content": [part]} | more


def called(name, arguments="{}"):
    return {"type": "function_call", "name": name, "arguments": arguments, "status": "completed"}


def tool(name):
    return {"type": "function", "name": name, "parameters": {"type": "object"}, "strict": False}


class Platform:
    def __init__(self):
        self.requests, self.uploads, self.kept = [], [], set()
        self.output = lambda body: [said("We open at nine, café included.")]
        #: Fields that replace those of each response, and an edit of each stream's events.
        self.changes, self.edit = {}, lambda events: events
        self._ids = itertools.count(1)

    def routes(self):
        return [
            web.post("/v1/responses", self._respond),
            web.post("/v1/audio/transcriptions", self._transcribe),
            web.post("/v1/embeddings", self._embed),
            web.get("/v1/models", self._list),
        ]

    async def _respond(self, request):
        self.requests.append(body := await request.json())
        if (previous := body.get("previous_response_id")) and previous not in self.kept:
            message = f"Previous response with id '{previous}' not found."
            error = {"message": message, "code": "previous_response_not_found"}
            return web.json_response({"error": error}, status=400)
        echoed = ("model", "metadata", "user", "safety_identifier", "prompt_cache_key")
        response = {name: body.get(name) for name in echoed} | {
            "id": f"resp_{next(self._ids)}",
            "object": "response",
            "created_at": 1,
            "status": "completed",
            "output": [self._named(item) for item in self.output(body)],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": body.get("tools", []),
            "usage": USAGE,
            **self.changes,
        }
        if body.get("store") is not False:
            self.kept.add(response["id"])
        if not body.get("stream"):
            return web.json_response(response)
        events = [
            {"type": "response.created", "response": response | {"output": [], "status": "queued"}},
            {"type": f"response.{response['status']}", "response": response},
        ]
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        for event in self.edit(events):
            await stream.write(server_event(event))
        return stream

    def _named(self, item):
        call = {"call_id": f"call_{next(self._ids)}"} if item["type"] == "function_call" else {}
        return {"id": f"item_{next(self._ids)}"} | call | item

    async def _transcribe(self, request):
        form = await request.post()
        self.uploads.append((form["model"], form["file"].filename, form["file"].file.read()))
        return web.json_response({"text": "When do you open?"})

    async def _embed(self, request):
        self.requests.append(json.loads(await request.read()))
        return web.json_response({"data": [{"index": 0, "embedding": [0.5, 1.0]}]})

    async def _list(self, request):
        return web.json_response({"object": "list", "data": [{"id": "llm"}]})

    @asynccontextmanager
    async def behind_gateway(self, **changes):
        async with serving(self.routes()) as self.url, front(self.url, **changes) as proxy:
            yield proxy


def client_of(proxy, key="key-1"):
    return openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key=key, max_retries=0)
