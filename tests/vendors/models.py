"""Anthropic's Messages, Gemini, Bedrock's Converse and OpenAI's Responses, all streamed.

They answer from `vendors.reply`, as chat completions do. A planned failure ends the stream
without a word, which is the failure that a client is least likely to notice.
"""

import asyncio
import contextlib
import itertools
import json
import struct
import zlib

from aiohttp import web

from voicecache._emulators.chat import FunctionCall, Truncated
from voicecache._emulators.wire import Fault

SIGNATURE = "c2lnbmVk"
_ids = itertools.count(1)


class Thought(str):
    """Signed reasoning, in Anthropic's stream."""


class Answer:
    def __init__(self, script, body):
        parts = script.answer(body)
        self.thoughts = [it for it in parts if isinstance(it, Thought)]
        self.text = "".join(it for it in parts if isinstance(it, str) and it not in self.thoughts)
        self.calls = [(f"id_{next(_ids)}", it) for it in parts if isinstance(it, FunctionCall)]
        self.cut = any(isinstance(it, Truncated) for it in parts)
        self.tokens = script.tokens(self.text, [])
        self.stop = "max_tokens" if self.cut else "tool_use" if self.calls else "end_turn"


async def anthropic(answer):
    def block(index, **content):
        return {"type": "content_block_start", "index": index, "content_block": content}

    def delta(index, **content):
        return {"type": "content_block_delta", "index": index, "delta": content}

    usage = {"input_tokens": 20, "output_tokens": 0}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    for thought in answer.thoughts:
        yield block(0, type="thinking", thinking="", signature="")
        yield delta(0, type="thinking_delta", thinking=thought)
        yield delta(0, type="signature_delta", signature=SIGNATURE)
    yield block(1, type="text", text="")
    async for token in answer.tokens:
        yield delta(1, type="text_delta", text=token)
    for index, (id, call) in enumerate(answer.calls, 2):
        yield block(index, type="tool_use", id=id, name=call.name, input={})
        yield delta(index, type="input_json_delta", partial_json=json.dumps(call.arguments))
        yield {"type": "content_block_stop", "index": index}
    ending = {"delta": {"stop_reason": answer.stop}, "usage": {"output_tokens": 10}}
    yield {"type": "message_delta", **ending}
    yield {"type": "message_stop"}


async def gemini(answer):
    def chunk(part, **more):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **more}]}

    signed = {"thoughtSignature": SIGNATURE}
    async for token in answer.tokens:
        yield chunk({"text": token})
    for _, call in answer.calls:
        yield chunk({"functionCall": {"name": call.name, "args": call.arguments}} | signed)
    last = {"text": ""} if answer.calls else {"text": ""} | signed
    usage = {"promptTokenCount": 20, "candidatesTokenCount": 10, "totalTokenCount": 30}
    yield chunk(last, finishReason="MAX_TOKENS" if answer.cut else "STOP") | {
        "usageMetadata": usage
    }


async def bedrock(answer):
    yield "messageStart", {"role": "assistant"}
    async for token in answer.tokens:
        yield "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": token}}
    yield "contentBlockStop", {"contentBlockIndex": 0}
    for index, (id, call) in enumerate(answer.calls, 1):
        at, given = {"contentBlockIndex": index}, json.dumps(call.arguments)
        yield "contentBlockStart", at | {"start": {"toolUse": {"toolUseId": id, "name": call.name}}}
        yield "contentBlockDelta", at | {"delta": {"toolUse": {"input": given}}}
        yield "contentBlockStop", at
    yield "messageStop", {"stopReason": answer.stop}
    yield "metadata", {"usage": {"inputTokens": 20, "outputTokens": 10, "totalTokens": 30}}


async def responses(answer):
    response = {"id": f"resp_{next(_ids)}", "model": "chat", "output": []}
    yield {"type": "response.created", "response": response}
    async for token in answer.tokens:
        yield {"type": "response.output_text.delta", "delta": token}
    for id, call in answer.calls:
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": call.name}
        yield {"type": "response.output_item.added", "item": item | {"arguments": ""}}
        item["arguments"] = json.dumps(call.arguments)
        yield {"type": "response.output_item.done", "item": item}
        response["output"].append(item)
    response["usage"] = {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
    yield {"type": f"response.{'incomplete' if answer.cut else 'completed'}", "response": response}


def server_event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def aws_event(event):
    """AWS's binary framing: two lengths, headers and a payload, with checksums."""
    kind, payload = event[0], json.dumps(event[1]).encode()
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in ((b":event-type", kind.encode()), (b":message-type", b"event"))
    )
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def routes(script):
    def streaming(events, encode=server_event, content_type="text/event-stream"):
        async def handle(request):
            answer = Answer(script, await request.json())
            headers = {"Content-Type": content_type, "x-amzn-RequestId": "1"}
            response = web.StreamResponse(headers=headers)
            await response.prepare(request)
            with contextlib.suppress(Fault, ConnectionError):
                async for event in events(answer):
                    await response.write(encode(event))
            return response

        return handle

    async def socket(request):
        peer = web.WebSocketResponse()
        await peer.prepare(request)

        async def respond(body):
            lane = {"stream_id": body["stream_id"]}
            try:
                async for event in responses(Answer(script, body)):
                    await peer.send_json(event | lane)
            except Fault:
                await peer.send_json({"type": "response.failed", "response": {}} | lane)

        answering = [asyncio.create_task(respond(it.json())) async for it in peer]
        for task in answering:
            task.cancel()
        await asyncio.gather(*answering, return_exceptions=True)
        return peer

    binary = "application/vnd.amazon.eventstream"
    return [
        web.post("/v1/messages", streaming(anthropic)),
        web.post("/v1beta/models/{model}:streamGenerateContent", streaming(gemini)),
        web.post("/model/{model}/converse-stream", streaming(bedrock, aws_event, binary)),
        web.post("/v1/responses", streaming(responses)),
        web.get("/{prefix}/responses", socket),
    ]
