"""OpenAI: /v1/chat/completions, streamed or whole.

`vendors.reply` is a function of the request's body. It returns text, `Truncated` text, a `Call`,
or a list of these.
"""

import itertools
import json
import re
from dataclasses import dataclass, field

from aiohttp import web

from tests.vendors.script import Fault
from tests.vendors.wire import FAILURE, event, stream

USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}


@dataclass
class Call:
    name: str
    arguments: dict = field(default_factory=dict)


class Truncated(str):
    """Text that the token limit cut short."""


def routes(script):
    numbers = itertools.count(1)

    async def chat(request):
        body = await request.json()
        script.chats.append(body)
        reply = script.reply(body)
        parts = reply if isinstance(reply, list) else [reply]
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [
            {
                "id": f"call_{next(numbers)}",
                "type": "function",
                "function": {"name": part.name, "arguments": json.dumps(part.arguments)},
            }
            for part in parts
            if isinstance(part, Call)
        ]
        cut = any(isinstance(part, Truncated) for part in parts)
        finish = "length" if cut else "tool_calls" if calls else "stop"
        head = {"id": f"chatcmpl-{next(numbers)}", "created": 1, "model": body["model"]}
        tokens = script.paced("chat", re.findall(r"\s*\S+", text))

        if not body.get("stream"):
            try:
                content = "".join([token async for token in tokens])
            except Fault:
                return web.json_response(FAILURE, status=500, headers={"x-should-retry": "false"})
            message = {"role": "assistant", "content": content or None}
            message |= {"tool_calls": calls} if calls else {}
            choice = {"index": 0, "message": message, "finish_reason": finish}
            whole = {"object": "chat.completion", "choices": [choice], "usage": USAGE}
            return web.json_response(head | whole)

        head["object"] = "chat.completion.chunk"

        def chunk(finish=None, **delta):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return event(head | {"choices": [choice]})

        async def events():
            role = {"role": "assistant"}
            async for token in tokens:
                yield chunk(content=token, **role)
                role = {}
            for index, call in enumerate(calls):
                name, arguments = call["function"].values()
                opening = call | {"index": index, "function": {"name": name, "arguments": ""}}
                yield chunk(tool_calls=[opening], **role)
                role = {}
                for half in (arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]):
                    yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
            yield chunk(finish)
            if (body.get("stream_options") or {}).get("include_usage"):
                yield event(head | {"choices": [], "usage": USAGE})
            yield b"data: [DONE]\n\n"

        return await stream(request, "text/event-stream", events(), error=event(FAILURE))

    return [web.post("/v1/chat/completions", chat)]
