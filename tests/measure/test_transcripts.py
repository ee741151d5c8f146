import json

import pytest

from voicecache import InputError
from voicecache._measure.transcripts import json_values, read_calls

HELLO = {"call": "a", "messages": [{"role": "assistant", "content": "Hello."}]}


def read(tmp_path, content, name="calls.jsonl", **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_calls(path, **options))


def summary(calls):
    return [(call.id, call.subject, call.replies) for call in calls]


def test_chat_lines_as_exports_write_them(tmp_path):
    tool_call = {"id": "c1", "function": {"name": "find", "arguments": {"order": 7}}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "User", "content": [{"type": "image_url"}, {"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": None, "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "c1", "content": "{}"},
        {"role": "assistant", "content": " Found it. ", "refusal": None},
    ]
    lines = [
        json.dumps({"call_id": 7, "Subject": "ann", "messages": messages, "cost": 1}),
        "",
        json.dumps({"messages": HELLO["messages"]}),
    ]
    calls = read(tmp_path, "\ufeff" + "\r\n".join(lines), name="export.txt")
    assert summary(calls) == [("7", "ann", ["Found it."]), ("unnamed 2", "unnamed 2", ["Hello."])]
    system, user, proposal, result, _ = calls[0].messages
    assert (system.role, user.content, result.tool_call_id) == ("system", "Hi", "c1")
    assert json.loads(proposal.tool_calls[0].arguments) == {"order": 7}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [{"content": "a private word', "not JSON"),
        ('["a private word"]', "not a known transcript"),
        ('{"messages": "a private word"}', '"messages" must be a list'),
        ('{"messages": ["a private word"]}', "message 1: expected an object"),
        ('{"messages": [{"content": "a private word"}]}', "role is missing"),
        ('{"messages": [{"role": "a private word", "content": ""}]}', "--agent"),
        ('{"messages": [{"role": "user", "txt": "a private word"}]}', '"content" is missing'),
        ('{"messages": [{"role": "user", "content": 5}]}', '"content" must be'),
        ('{"messages": [{"role": "user", "content": "\\ud800"}]}', "surrogate"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{}]}]}', "needs a name"),
        ('{"subject": ["a private word"], "messages": []}', '"subject" must be'),
        ("[" * 100_000, "nested too deeply"),
        (json.dumps({"messages": [{"role": "bot", "content": "a" * 70_000}]}), "longer than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_and_not_repeated(tmp_path, line, cause):
    with pytest.raises(InputError, match=rf"calls\.jsonl, line 2: .*{cause}") as raised:
        read(tmp_path, f"{json.dumps(HELLO)}\n{line}\n")
    assert "private" not in str(raised.value)


def test_chat_lines_are_read_one_at_a_time_up_to_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(json_values, "MAX_CALL", 100)
    path = tmp_path / "calls.jsonl"
    path.write_text(f"{json.dumps(HELLO)}\n{'x' * 200}")
    calls = read_calls(path)
    assert next(calls).id == "a"
    with pytest.raises(InputError, match="line 2: over 100 characters"):
        next(calls)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "no call in which"), (json.dumps(HELLO).encode("utf-16"), "not UTF-8")],
)
def test_a_file_of_no_use_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        'call,speaker,text\n1,user,Hi\n1,agent,"Yes, Ann."\n2,agent,Bye.\n',
        "\ufeffMay calls\r\n\r\nTime;Text;Call ID;Role\r\n9;Hi;1;CUSTOMER\r\n;;;\r\n"
        "9;Bye.;2;Bot\r\n9;Yes, Ann.;1;Bot\r\n",
        "conversation_id\tspeaker\tutterance\n1\tUSER\tHi\n\tSYSTEM\tYes, Ann.\n2\tSYSTEM\tBye.",
        'call,speaker,text\n1,system,Be brief.\n1,ai,"Yes, Ann."\n2,AI Agent:,Bye.\n',
    ],
    ids=["plain", "titled and mixed", "system as the agent", "system as a prompt"],
)
def test_tables_as_people_save_them_give_the_same_calls(tmp_path, content):
    assert summary(read(tmp_path, content, "calls.csv")) == [
        ("1", "1", ["Yes, Ann."]),
        ("2", "2", ["Bye."]),
    ]


def test_a_named_agent_must_be_pointed_out(tmp_path):
    content = "call,caller id,speaker,text\n1,ann,Ann,Hi\n1,,Ava,Hello.\n"
    with pytest.raises(InputError, match=r"line 2: .*--agent"):
        read(tmp_path, content, "calls.csv")
    assert summary(read(tmp_path, content, "calls.csv", agent="ava")) == [("1", "ann", ["Hello."])]


def test_a_call_with_two_subjects_is_ambiguous(tmp_path):
    with pytest.raises(InputError, match=r"line 3: .*another subject"):
        read(tmp_path, "call,subject,speaker,text\n1,a,bot,Hi\n1,b,bot,Hi\n", "calls.csv")
