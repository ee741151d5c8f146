"""Each platform's export gives the figures of the same calls in chat JSONL."""

import csv
import json
import math
import random

import pytest

from tests.measure import exports
from voicecache import InputError
from voicecache._cli.phrases import most_repeated
from voicecache._measure.estimate import Prices, estimate
from voicecache._measure.transcripts import json_values, of_one_tenant, read_calls


def chat(number, tools=True):
    def proposal(id, name):
        function = {"name": name, "arguments": json.dumps({"town": "Köln"}, ensure_ascii=False)}
        return {"id": id, "type": "function", "function": function}

    looking = [
        {"role": "assistant", "content": None, "tool_calls": [proposal("a", "get_hours")]},
        {"role": "tool", "tool_call_id": "a", "content": '{"until": 6}'},
        {
            "role": "assistant",
            "content": "One moment.",
            "tool_calls": [proposal("b", "get_stock"), proposal("c", "book")],
        },
        {"role": "tool", "tool_call_id": "b", "content": f"{number % 2} left"},
        {"role": "tool", "tool_call_id": "c", "content": ""},
    ]
    messages = [
        {"role": "assistant", "content": "Thanks for calling."},
        {"role": "user", "content": "Are you open?"},
        *(looking if tools else []),
        {"role": "assistant", "content": f"Yes, until six. Your number is {number}."},
    ]
    return {"call": f"call-{number}", "subject": f"person-{number % 5}", "messages": messages}


def jsonl(folder, records):
    (folder / "calls.jsonl").write_text("".join(json.dumps(it) + "\n" for it in records))
    return folder / "calls.jsonl"


def document(folder, value, indent=2):
    (folder / "calls.json").write_text(json.dumps(value, indent=indent))
    return folder / "calls.json"


def files(folder, records):
    (folder / "calls" / "may").mkdir(parents=True)
    (folder / "calls" / ".DS_Store").write_bytes(b"\0")
    for number, it in enumerate(records):
        (folder / "calls" / "may" / f"{number}.json").write_text(json.dumps(it, indent=1))
    return folder / "calls"


def figures(path, **options):
    calls = read_calls(path, warn=pytest.fail, **options)
    return estimate(calls, prices=Prices(speech=40, input=2, output=9))


def read(tmp_path, value, **options):
    """The calls, each message as a tuple, and the warnings."""
    warnings = []
    calls = list(read_calls(document(tmp_path, value), warn=warnings.append, **options))
    said = [
        (it.role, it.content, *(tool.name for tool in it.tool_calls))
        for call in calls
        for it in call.messages
    ]
    return calls, said, " ".join(warnings)


@pytest.mark.parametrize("layout", [jsonl, document, files])
@pytest.mark.parametrize("export", [*exports.WITH_TOOLS, *exports.WITHOUT_TOOLS])
def test_an_export_gives_the_figures_of_chat(tmp_path, export, layout):
    calls = [chat(number, export in exports.WITH_TOOLS) for number in range(12)]
    expected = figures(jsonl(tmp_path, calls))
    assert expected["characters_reused"] > 0.1 and expected["subjects"] == 5
    assert figures(layout(tmp_path, list(map(export, calls)))) == expected


@pytest.mark.parametrize("batch", [2**20, 200], ids=["whole", "in batches"])
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda calls: calls,
        lambda calls: {"user_id": "owner", "results": calls, "metadata": {"page": 1}},
        lambda calls: {"items": calls[:5], "calls": calls[5:], "has_more": False},
        lambda calls: [
            {"user_id": "owner", "data": {"calls": calls[:5]}},
            {"data": {"calls": calls[5:]}},
        ],
        lambda calls: {it["call_id"]: it for it in calls},
        lambda calls: [{"body": {"event": "call_ended", "call": it}} for it in calls],
    ],
    ids=["list", "page", "two lists", "pages", "by id", "webhooks"],
)
def test_calls_are_found_inside_whatever_wraps_them(tmp_path, monkeypatch, wrap, indent, batch):
    monkeypatch.setattr(json_values, "BATCH", batch)
    calls = list(map(chat, range(12)))
    found = figures(document(tmp_path, wrap(list(map(exports.retell, calls))), indent))
    assert found == figures(jsonl(tmp_path, calls))


@pytest.mark.parametrize("layout", [jsonl, document])
def test_a_message_on_each_row_is_grouped_by_call(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(json_values, "BATCH", 200)
    calls = list(map(chat, range(12)))
    rows = [
        {"call_id": it["call"], "user_id": it["subject"], **it["messages"][at]}
        for at in range(8)
        for it in calls
    ]
    assert figures(layout(tmp_path, rows)) == figures(jsonl(tmp_path, calls))


@pytest.mark.parametrize("layout", [jsonl, document, files])
@pytest.mark.parametrize("field", ["messages", "items"])
def test_a_bare_list_of_messages_is_a_call(tmp_path, layout, field):
    calls = [{"messages": chat(number)["messages"]} for number in range(12)]
    lists = [{**exports.realtime(it), **it}[field] for it in calls]
    assert figures(layout(tmp_path, lists)) == figures(jsonl(tmp_path, calls))


@pytest.mark.parametrize(
    "cell", [lambda it: exports.as_text(it, "Agent"), lambda it: json.dumps(it["messages"])]
)
def test_a_table_may_have_a_whole_call_on_each_row(tmp_path, cell):
    calls = [chat(number, tools=False) for number in range(12)]
    with (tmp_path / "calls.csv").open("w", newline="") as file:
        rows = [[it["call"], "+1 555 0100", it["subject"], cell(it)] for it in calls]
        csv.writer(file).writerows(
            [["Call ID", "From", "User ID", "Transcript"], ["x", "+1", "", ""], *rows]
        )
    assert figures(tmp_path / "calls.csv") == figures(jsonl(tmp_path, calls))


def test_a_folder_of_text_files_is_read_and_what_else_it_holds_is_named(tmp_path):
    (tmp_path / "10.txt").write_text(
        "Call of May 3\n\n[00:01] Caller: Hi\n[00:02] **Agent:** Note: one.\nTwo."
    )
    (tmp_path / "9.txt").write_text("- **AI** (0:01): First.")
    (tmp_path / "9.wav").write_bytes(b"\0")
    (tmp_path / "manifest.json").write_text('{"exported": 2}')
    warnings = []
    calls = list(read_calls(tmp_path, warn=warnings.append))
    assert [it.replies for it in calls] == [["First."], ["Note: one.\nTwo."]]
    assert calls[0].subject != calls[1].subject
    assert ".wav" in warnings[0] and "manifest.json" in warnings[1]


def test_a_named_speaker_is_not_taken_for_more_of_the_agent(tmp_path):
    (path := tmp_path / "call.txt").write_text("Agent: Hello.\nAnn: Hi")
    with pytest.raises(InputError, match="--agent"):
        list(read_calls(path))
    assert next(read_calls(path, agent="agent")).replies == ["Hello."]


def test_speech_between_a_tool_call_and_its_result_does_not_part_them(tmp_path):
    messages = [
        {"role": "tool_calls", "toolCalls": [{"id": "1", "function": {"name": "find"}}]},
        {"role": "bot", "message": "One moment."},
        {"role": "user", "message": "Sure"},
        {"role": "tool_call_result", "toolCallId": "1", "result": "found"},
    ]
    said = read(tmp_path, {"messages": messages})[1]
    assert said == [("assistant", "One moment.", "find"), ("tool", "found"), ("user", "Sure")]


def test_a_call_counts_once_however_often_webhooks_report_it(tmp_path):
    call, early = exports.retell(chat(1)), exports.retell(chat(1, tools=False))
    hooks = [
        {"event": "call_started", "call": {"call_id": "call-1", "call_status": "ongoing"}},
        {"event": "transcript_updated", "call": early},
        {"event": "call_ended", "call": call},
        {"event": "call_analyzed", "call": call},
        {"message": {**exports.vapi_report(chat(2))["message"], "type": "speech-update"}},
        {"id": "unanswered", "orgId": "org", "status": "ended", "messages": [], "artifact": {}},
    ]
    calls, _, warnings = read(tmp_path, hooks)
    assert [len(it.messages) for it in calls] == [8]
    assert "no finished transcript" in warnings and "counts once" in warnings


def test_neither_a_withheld_number_nor_a_platforms_account_is_a_subject(tmp_path):
    hidden = [{**exports.vapi(chat(it)), "customer": {"number": "anonymous"}} for it in (1, 2)]
    contacts = [{**exports.connect(chat(it, tools=False)), "subject": None} for it in (3, 4)]
    assert len({it.subject for it in read(tmp_path, hidden + contacts)[0]}) == 4


def test_the_tenant_is_a_field_a_column_or_what_the_option_names(tmp_path):
    hello = [{"role": "assistant", "content": "Hello."}]
    records = [
        {"Tenant ID": 7, "messages": hello},
        {"metadata": {"tenant": "b"}, "assistantId": "x", "messages": hello},
        {"calls": [{"messages": hello}], "tenant": "c"},
        exports.vapi(chat(1)),
    ]
    assert [it.tenant for it in read(tmp_path, records)[0]] == ["7", "b", "c", "org"]
    assert read(tmp_path, records, tenant_field="assistant_id")[0][1].tenant == "x"
    with pytest.raises(InputError, match="--tenant-field"):
        read(tmp_path, records[:1], tenant_field="shop")
    (path := tmp_path / "calls.csv").write_text(
        "tenant,call,speaker,text\na,1,bot,A\n,,bot,B\nb,1,bot,C"
    )
    assert [(it.tenant, it.replies) for it in read_calls(path)] == [("a", ["A", "B"]), ("b", ["C"])]


def test_a_tenant_that_comes_too_late_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(json_values, "BATCH", 200)
    with pytest.raises(InputError, match="tenant before"):
        read(tmp_path, {"calls": list(map(chat, range(3))), "tenant": "a"})


@pytest.mark.parametrize(
    "prompt",
    [
        {"system": "Be brief."},
        {"system": [{"type": "text", "text": "Be brief."}]},
        {"systemInstruction": {"parts": [{"text": "Be brief."}]}},
    ],
)
def test_a_prompt_beside_the_messages_is_read_and_reasoning_is_not(tmp_path, prompt):
    blocks = [
        {"type": "thinking", "thinking": "Hm."},
        {"text": "Hm.", "thought": True},
        {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
        {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "1", "content": []},
        {"type": "text", "text": "Yes."},
    ]
    _, said, warnings = read(
        tmp_path, {**prompt, "messages": [{"role": "assistant", "content": blocks}]}
    )
    assert said == [
        ("system", "Be brief."),
        ("assistant", "", "web_search"),
        ("tool", "[]"),
        ("assistant", "Yes."),
    ]
    assert not warnings


def test_pipecats_tools_that_run_on_get_their_final_result(tmp_path):
    from pipecat.processors.aggregators import async_tool_messages as later

    messages = [
        {"llm": "google", "message": {"type": "thought", "text": "Hm."}},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find"}}]},
        later.build_started_message("1"),
        {"role": "assistant", "content": "Looking."},
        later.build_final_result_message("1", "found"),
    ]
    assert read(tmp_path, messages)[1:] == (
        [("assistant", "", "find"), ("tool", "found"), ("assistant", "Looking.")],
        "",
    )


def test_the_data_sets_tool_calls_are_counted(tmp_path):
    notes = [
        {"name": "api_call", "value": "find", "context": "api_call_0"},
        {"name": "request", "value": "{}", "context": "api_call_0"},
        {"name": "api_response", "value": "find", "context": "api_response_0"},
        {"name": "response", "value": "[1]", "context": "api_response_0"},
    ]
    frame = {"service_call": {"method": "find", "parameters": {}}, "service_results": [1]}
    taskmaster = [
        {"speaker": "user", "text": "Hi", "annotations": notes},
        {"speaker": "assistant", "text": "Yes."},
    ]
    guided = [
        {"speaker": "USER", "utterance": "Hi"},
        {"speaker": "SYSTEM", "utterance": "Yes.", "frames": [frame]},
    ]
    expected = [("user", "Hi"), ("assistant", "", "find"), ("tool", "[1]"), ("assistant", "Yes.")]
    assert read(tmp_path, [{"utterances": taskmaster}, {"turns": guided}])[1] == expected * 2


def test_amazon_connects_chats_and_segments(tmp_path):
    line = {"ParticipantRole": "SYSTEM", "Content": "Hello."}
    joined = {"AbsoluteTime": "", "Type": "EVENT", "ParticipantRole": "CUSTOMER"}
    records = [
        {"Transcript": [joined, {**line, "Type": "MESSAGE"}]},
        {"Segments": [{"Categories": {}}, {"Transcript": line}]},
    ]
    assert read(tmp_path, records)[1] == [("assistant", "Hello.")] * 2


@pytest.mark.parametrize(
    ("record", "message", "warning"),
    [
        ({"toolCalls": [{"name": "find"}]}, None, '"toolCalls"'),
        ({}, {"role": "bot", "text": "", "toolInvocations": [{}]}, '"toolInvocations"'),
        ({}, {"role": "bot", "content": [{"type": "tool-call"}]}, '"tool-call"'),
        ({}, {"role": "model", "parts": [{"executableCode": {}}]}, '"executableCode"'),
        ({}, {"type": "new_call"}, '"new_call"'),
        ({}, {"role": "tool", "content": "found"}, "no call before it"),
        ({}, {"user": "agent-action", "text": "Ended call"}, "agent actions"),
        ({}, {"from": "gpt", "value": "<tool_call>{}</tool_call>"}, "counted as speech"),
    ],
)
def test_a_tool_call_that_is_not_counted_is_warned_of(tmp_path, record, message, warning):
    messages = [{"role": "assistant", "content": "Hello."}, *filter(None, [message])]
    warnings = read(tmp_path, [{**record, "messages": messages}] * 2)[2]
    assert warnings.count(warning) == 1 and "call 1" in warnings


def test_a_record_with_its_transcript_in_two_forms_is_one_call(tmp_path):
    said = [{"role": "assistant", "content": "Hello."}]
    calls, _, warnings = read(tmp_path, {"call": "c", "user_id": "u", "a": said, "b": said})
    assert [(it.id, it.subject) for it in calls] == [("c", "u")] and "only the first" in warnings


def test_items_that_are_newest_first_are_not_read_backwards(tmp_path):
    with pytest.raises(InputError, match="oldest message first"):
        read(tmp_path, {"object": "list", "data": exports.realtime(chat(1))["items"][::-1]})


def test_pythons_nan_is_no_value(tmp_path):
    said = [{"role": "assistant", "content": "NaN,\nInfinity"}]
    calls = read(tmp_path, [{"cost": -math.inf, "messages": said, "subject": math.nan}] * 2)[0]
    assert calls[0].replies == ["NaN,\nInfinity"] and calls[0].subject != calls[1].subject


def test_an_unknown_shape_says_what_was_found_and_what_is_read(tmp_path):
    record = {"+15550100": 1, "log": [{"side": "a private word", "said": "a private word"}]}
    with pytest.raises(
        InputError, match=r'call 2: .*"log".*"side", "said".*Vapi, Retell'
    ) as raised:
        read(tmp_path, [chat(1), record])
    assert "private" not in str(raised.value) and "555" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[\n{"messages": []},\n{"a private word" 1}\n]', "line 3: not JSON"),
        ('\n[\n{"messages": [{"content": "a private word', "line 3: not JSON .it ends too soon"),
        ("[" * 900 + "]" * 900, "nested too deeply|no call in which"),
        ("[\n" + "[" * 1000, "line 2: .*nested too deeply"),
        ('[\n{"a": "' + "private " * 1000, "line 2: a call is over 5,000"),
        ('[\n{"a": ' + "1" * 4400 + "}]", "line 2: .*number is too long"),
    ],
    ids=["broken", "cut short", "deep line", "deep", "long", "number"],
)
def test_a_bad_document_is_refused_with_its_line(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(json_values, "MAX_CALL", 5000)
    (path := tmp_path / "calls.json").write_text(text)
    with pytest.raises(InputError, match=cause) as raised:
        list(read_calls(path))
    assert "private" not in str(raised.value)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("wrap", [list, lambda calls: {"calls": calls}])
def test_a_long_list_is_read_a_little_at_a_time(tmp_path, monkeypatch, wrap, indent):
    for name, size in {"MAX_CALL": 20_000, "BATCH": 2000, "_PIECE": 500}.items():
        monkeypatch.setattr(json_values, name, size)
    path = document(tmp_path, wrap(list(map(chat, range(100)))), indent)
    assert [it.id for it in read_calls(path)] == [f"call-{it}" for it in range(100)]


def test_bench_and_warm_keep_to_one_tenant(tmp_path, capsys):
    records = [
        {"tenant": tenant, "messages": [{"role": "assistant", "content": f"This is {tenant}."}]}
        for tenant in ["Ace", "Bay"] * 3
    ]
    calls = read(tmp_path, records)[0]
    assert [it.tenant for it in of_one_tenant(calls, "Bay")] == ["Bay"] * 3
    assert [it.tenant for it in of_one_tenant(calls, None)] == ["Ace"] * 3
    assert capsys.readouterr().err.count("--tenant") == 1
    options = {"locale": "en", "clauses": True, "subjects": 3, "top": 9}
    assert most_repeated(calls, tenant="Bay", **options) == ["This is Bay."]
    assert most_repeated(calls[::2], tenant="ours", **options) == ["This is Ace."]
    with pytest.raises(InputError, match="several tenants"):
        most_repeated(calls, tenant="ours", **options)


@pytest.mark.parametrize("export", [*exports.WITH_TOOLS, *exports.WITHOUT_TOOLS])
def test_a_value_of_the_wrong_type_is_read_or_refused_with_its_place(tmp_path, export):
    def places(value):
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                yield value, key
                yield from places(value[key])

    chance = random.Random(1)
    whole = json.dumps(export(chat(1, export in exports.WITH_TOOLS)))
    for _ in range(25):
        record = json.loads(whole)
        holder, key = chance.choice(list(places(record)))
        holder[key] = chance.choice([None, True, 1.5, "", "\ud800", [], [[]], [1], {}, {"a": []}])
        try:
            estimate(read(tmp_path, record)[0])
        except InputError as error:
            assert "calls.json" in str(error)
