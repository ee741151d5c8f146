"""Writes a call of chat JSONL as each platform would export it."""

import json


def events(call):
    """As platforms log them: ("user" or "agent", text), ("call", call) and ("result", call)."""
    proposed = {}
    for message in call["messages"]:
        if message["role"] == "tool":
            yield "result", {**proposed[message["tool_call_id"]], "result": message["content"]}
            continue
        if message["content"]:
            yield "user" if message["role"] == "user" else "agent", message["content"]
        for it in message.get("tool_calls") or ():
            proposed[it["id"]] = {"id": it["id"], **it["function"]}
            yield "call", proposed[it["id"]]


def written(call, /, **writers):
    return [writers[kind](it) for kind, it in events(call)]


def as_text(call, agent, user="User"):
    lines = (
        f"{user if kind == 'user' else agent}: {it}"
        for kind, it in events(call)
        if isinstance(it, str)
    )
    return "\n".join(lines)


def in_blocks(call, text, use, result, role="assistant", field="content"):
    """Chat messages whose tool calls and results are blocks, the results in a user's message."""
    names, messages = {}, []
    for message in call["messages"]:
        if message["role"] == "tool":
            id = message["tool_call_id"]
            blocks = [result(id, names[id], message["content"])]
        else:
            blocks = [text(message["content"])] if message["content"] else []
        for it in message.get("tool_calls") or ():
            names[it["id"]] = name = it["function"]["name"]
            blocks.append(use(it["id"], name, json.loads(it["function"]["arguments"])))
        messages.append({"role": role if message["role"] == "assistant" else "user", field: blocks})
    return messages


def own_names(call):
    """What an application adds to a model's request to log it."""
    return {name: call[name] for name in ("call", "subject") if name in call}


def number(call):
    return "+1" + "".join(str(ord(it)) for it in call.get("subject", call["call"]))


def vapi(call):
    times = {"time": 1.0, "secondsFromStart": 0.5}
    messages = written(
        call,
        user=lambda it: {"role": "user", "message": it, "endTime": 2.0, **times},
        agent=lambda it: {"role": "bot", "message": it, "endTime": 2.0, **times},
        call=lambda it: {
            "role": "tool_calls",
            "message": "",
            "toolCalls": [
                {
                    "id": it["id"],
                    "type": "function",
                    "function": {"name": it["name"], "arguments": it["arguments"]},
                }
            ],
            **times,
        },
        result=lambda it: {
            "role": "tool_call_result",
            "toolCallId": it["id"],
            "name": it["name"],
            "result": it["result"],
            **times,
        },
    )
    return {
        "id": call["call"],
        "orgId": "org",
        "type": "inboundPhoneCall",
        "status": "ended",
        "createdAt": "2026-01-02T03:04:05Z",
        "updatedAt": "2026-01-02T03:04:05Z",
        "customer": {"number": number(call)},
        "messages": messages,
        "artifact": {
            "messages": messages,
            "messagesOpenAIFormatted": call["messages"],
            "transcript": as_text(call, "AI"),
        },
    }


def vapi_report(call):
    whole = vapi(call)
    report = {name: whole.pop(name) for name in ("artifact", "customer", "messages")}
    return {"message": {"type": "end-of-call-report", "call": whole, **report}}


def retell(call):
    def said(role):
        return lambda text: {
            "role": role,
            "content": text,
            "words": [{"word": it, "start": 0.25, "end": 0.5} for it in text.split()],
        }

    turns = written(
        call,
        user=said("user"),
        agent=said("agent"),
        call=lambda it: {
            "role": "tool_call_invocation",
            "tool_call_id": it["id"],
            "name": it["name"],
            "arguments": it["arguments"],
        },
        result=lambda it: {
            "role": "tool_call_result",
            "tool_call_id": it["id"],
            "content": it["result"],
        },
    )
    return {
        "call_id": call["call"],
        "call_type": "phone_call",
        "call_status": "ended",
        "agent_id": "agent",
        "agent_version": 1,
        "direction": "outbound",
        "from_number": "+15550100",
        "to_number": number(call),
        "transcript": as_text(call, "Agent"),
        "transcript_object": [it for it in turns if "words" in it],
        "transcript_with_tool_calls": turns,
    }


def elevenlabs(call):
    def turn(role, message=None, tool_calls=(), tool_results=()):
        return {
            "role": role,
            "message": message,
            "tool_calls": list(tool_calls),
            "tool_results": list(tool_results),
            "time_in_call_secs": 1,
        }

    def tool(it):
        return {"request_id": it["id"], "tool_name": it["name"], "tool_has_been_called": True}

    turns = written(
        call,
        user=lambda it: turn("user", it),
        agent=lambda it: turn("agent", it),
        call=lambda it: turn("agent", tool_calls=[{**tool(it), "params_as_json": it["arguments"]}]),
        result=lambda it: turn(
            "agent", tool_results=[{**tool(it), "result_value": it["result"], "is_error": False}]
        ),
    )
    return {
        "type": "post_call_transcription",
        "data": {
            "agent_id": "agent",
            "conversation_id": call["call"],
            "status": "done",
            "transcript": turns,
            "metadata": {"phone_call": {"external_number": number(call)}},
        },
    }


def ultravox(call):
    def tool(role, text):
        return lambda it: {
            "role": role,
            "text": it[text],
            "invocationId": it["id"],
            "toolName": it["name"],
        }

    messages = written(
        call,
        user=lambda it: {"role": "MESSAGE_ROLE_USER", "text": it},
        agent=lambda it: {"role": "MESSAGE_ROLE_AGENT", "text": it},
        call=tool("MESSAGE_ROLE_TOOL_CALL", "arguments"),
        result=tool("MESSAGE_ROLE_TOOL_RESULT", "result"),
    )
    return {**own_names(call), "next": None, "results": messages}


def items(call, user, agent):
    return written(
        call,
        user=lambda it: {"type": "message", "role": "user", "content": [user(it)]},
        agent=lambda it: {"type": "message", "role": "assistant", "content": [agent(it)]},
        call=lambda it: {
            "type": "function_call",
            "call_id": it["id"],
            "name": it["name"],
            "arguments": it["arguments"],
        },
        result=lambda it: {
            "type": "function_call_output",
            "call_id": it["id"],
            "output": it["result"],
        },
    )


def responses(call):
    *before, last = items(
        call,
        lambda it: {"type": "input_text", "text": it},
        lambda it: {"type": "output_text", "text": it},
    )
    return {
        **own_names(call),
        "input": before,
        "output": [{"type": "reasoning", "summary": []}, last],
    }


def realtime(call):
    heard, said = (
        lambda it, kind=kind: {"type": kind, "transcript": it}
        for kind in ("input_audio", "output_audio")
    )
    return {**own_names(call), "items": items(call, heard, said)}


def livekit(call):
    from livekit.agents import llm

    history = written(
        call,
        user=lambda it: llm.ChatMessage(role="user", content=[it]),
        agent=lambda it: llm.ChatMessage(role="assistant", content=[it]),
        call=lambda it: llm.FunctionCall(
            call_id=it["id"], name=it["name"], arguments=it["arguments"]
        ),
        result=lambda it: llm.FunctionCallOutput(
            call_id=it["id"], output=it["result"], is_error=False
        ),
    )
    context = llm.ChatContext([llm.AgentHandoff(new_agent_id="agent"), *history])
    return {**own_names(call), **context.to_dict()}


def anthropic(call):
    messages = in_blocks(
        call,
        lambda text: {"type": "text", "text": text},
        lambda id, name, input: {"type": "tool_use", "id": id, "name": name, "input": input},
        lambda id, _, text: {
            "type": "tool_result",
            "tool_use_id": id,
            "content": [{"type": "text", "text": text}] if text else "",
        },
    )
    return {**own_names(call), "messages": messages}


def bedrock(call):
    messages = in_blocks(
        call,
        lambda text: {"text": text},
        lambda id, name, input: {"toolUse": {"toolUseId": id, "name": name, "input": input}},
        lambda id, _, text: {"toolResult": {"toolUseId": id, "content": [{"text": text}]}},
    )
    return {**own_names(call), "messages": messages}


def gemini(call):
    contents = in_blocks(
        call,
        lambda text: {"text": text},
        lambda _, name, args: {"functionCall": {"name": name, "args": args}},
        lambda _, name, text: {"functionResponse": {"name": name, "response": {"output": text}}},
        role="model",
        field="parts",
    )
    return {**own_names(call), "contents": contents}


def gemini_sdk(call):
    """With snake_case names, and null for every field that is not set."""
    from google.genai.types import Content

    contents = [
        Content.model_validate(it).model_dump(mode="json") for it in gemini(call)["contents"]
    ]
    return {**own_names(call), "contents": contents}


def sharegpt(call):
    turns = written(
        call,
        user=lambda it: {"from": "human", "value": it},
        agent=lambda it: {"from": "gpt", "value": it},
        call=lambda it: {
            "from": "function_call",
            "value": json.dumps({"name": it["name"], "arguments": json.loads(it["arguments"])}),
        },
        result=lambda it: {"from": "observation", "value": it["result"]},
    )
    return {**own_names(call), "conversations": turns}


def bland(call):
    return {
        "call_id": call["call"],
        "inbound": True,
        "from": number(call),
        "to": "+15550100",
        "concatenated_transcript": as_text(call, "assistant", "user"),
        "transcripts": written(
            call,
            user=lambda it: {"user": "user", "text": it},
            agent=lambda it: {"user": "assistant", "text": it},
        ),
    }


def connect(call):
    return {
        **own_names(call),
        "AccountId": "123456789012",
        "CustomerMetadata": {"ContactId": call["call"]},
        "Participants": [
            {"ParticipantId": "p1", "ParticipantRole": "CUSTOMER"},
            {"ParticipantId": "p2", "ParticipantRole": "AGENT"},
        ],
        "Transcript": written(
            call,
            user=lambda it: {"ParticipantId": "p1", "Content": it},
            agent=lambda it: {"ParticipantId": "p2", "Content": it},
        ),
    }


def schema_guided(call):
    turns = written(
        call,
        user=lambda it: {"speaker": "USER", "utterance": it, "frames": []},
        agent=lambda it: {"speaker": "SYSTEM", "utterance": it, "frames": []},
    )
    return {**own_names(call), "turns": turns}


def retell_text(call):
    return {name: it for name, it in retell(call).items() if not name.startswith("transcript_")}


WITH_TOOLS = (
    *(dict, vapi, vapi_report, retell, elevenlabs, ultravox, responses, realtime, livekit),
    *(anthropic, bedrock, gemini, gemini_sdk, sharegpt),
)
WITHOUT_TOOLS = (bland, connect, schema_guided, retell_text)
