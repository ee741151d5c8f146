import hmac
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.docs_examples import ROOT
from tests.support import FORMAT, context
from voicecache import AudioFormat, InputError, Sharing
from voicecache._model.keys import Keys, encode

KEYS = Keys(b"0" * 32)
ASKED = {
    "response": {"revision": "m1", "request": {"messages": ["when do you open"]}},
    "speech": {"revision": "v1", "text": "We open on 01/02.", "format": FORMAT},
    "tool": {"name": "balance", "revision": "t1", "arguments": {"account": 1}, "epoch": "e1"},
}
EVERY = "response speech tool"


def key(kind, caller=None, sharing=Sharing.SUBJECT, keys=KEYS, **changes):
    return getattr(keys, kind)(caller or context(), sharing, **ASKED[kind] | changes)


@pytest.mark.parametrize("kind", ASKED)
@pytest.mark.parametrize(
    ("change", "keyed_in", "reason"),
    [
        ({"tenant": "globex"}, EVERY, "nothing crosses tenants"),
        ({"subject": "caller-2"}, EVERY, "one tenant is not one audience"),
        ({"policy_revision": "p2"}, EVERY, "a new policy retires everything"),
        ({"locale": "en-GB"}, EVERY, "01/02 is another day in London"),
        ({"permissions": []}, "response tool", "they decide what may be known, not how it sounds"),
        ({"source_revision": "s2"}, "response tool", "the facts changed, the voice did not"),
        ({"voice": "bo"}, "speech", "a voice changes only the sound"),
        ({"voice_settings": {"speed": 1.2}}, "speech", "so does its speed"),
        ({"locale": "en_us"}, "", "one locale in two spellings"),
        ({"permissions": ["account", "account"]}, "", "permissions are a set"),
    ],
)
def test_each_field_of_the_context_keys_the_caches_that_it_can_change(
    kind, change, keyed_in, reason
):
    differs = key(kind, context(**change)).digest != key(kind).digest
    assert differs == (kind in keyed_in), reason


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("response", {"revision": "m2"}),
        ("response", {"request": {"messages": ["when do you close"]}}),
        ("response", {"question": "and on Sunday"}),
        ("speech", {"revision": "v2"}),
        ("speech", {"text": "We open on 01/02?"}),
        ("speech", {"format": AudioFormat(16000)}),
        ("speech", {"format": AudioFormat(8000, "mulaw")}),
        ("tool", {"name": "points"}),
        ("tool", {"revision": "t2"}),
        ("tool", {"arguments": {"account": "1"}}),
        ("tool", {"arguments": {"account": True}}),
        ("tool", {"epoch": "e2"}),
    ],
)
def test_whatever_the_provider_receives_is_in_the_key(kind, change):
    assert key(kind, **change).digest != key(kind).digest


@pytest.mark.parametrize("kind", ASKED)
def test_a_shared_key_drops_the_subject_and_nothing_else(kind):
    shared = key(kind, sharing=Sharing.TENANT)
    assert shared == key(kind, context(subject="caller-2"), Sharing.TENANT)
    assert shared.digest != key(kind, context(tenant="globex"), Sharing.TENANT).digest
    assert shared.digest != key(kind, context(subject="-")).digest


def test_no_delimiter_can_move_text_from_one_field_to_the_next():
    for mark in ':|,"\0':
        one = context(tenant=f"a{mark}b", subject="c")
        other = context(tenant="a", subject=f"b{mark}c")
        assert key("speech", one).digest != key("speech", other).digest
    joined, apart = context(permissions=["a,b"]), context(permissions=["a", "b"])
    assert key("tool", joined).digest != key("tool", apart).digest


@given(st.lists(st.tuples(st.text(), st.text()), min_size=2, max_size=2, unique=True))
def test_different_fields_have_different_encodings(pairs):
    assert encode(pairs[0]) != encode(pairs[1])


def test_a_key_of_the_prompt_alone_would_give_one_tenant_the_answer_of_another():
    naive, ours = {}, {}
    for tenant in ("acme", "globex"):
        naive.setdefault(KEYS.digest(ASKED["response"]["request"]), tenant)
        ours.setdefault(key("response", context(tenant=tenant)), tenant)
    assert (list(naive.values()), list(ours.values())) == (["acme"], ["acme", "globex"])


def test_the_order_of_a_schema_matters_because_the_model_sees_it():
    assert key("response", request={"a": 1, "b": 2}) != key("response", request={"b": 2, "a": 1})


@pytest.mark.parametrize("request_", [{}, {"t": float("nan")}, {"t": object()}, ["x" * 2**23]])
def test_a_request_that_is_empty_huge_or_not_json_is_refused(request_):
    with pytest.raises(InputError):
        key("response", request=request_)


@pytest.mark.parametrize("kind", ASKED)
def test_a_key_shows_nothing_and_depends_on_the_secret(kind):
    ours, theirs = key(kind), key(kind, keys=Keys(b"1" * 32))
    for name in ("tenant", "owner", "digest"):
        assert re.fullmatch("[0-9a-f]{32,64}", getattr(ours, name))
        assert getattr(ours, name) != getattr(theirs, name)


def test_the_published_vectors_are_the_keys_that_we_make():
    page = (ROOT / "docs/keys.md").read_text(encoding="utf-8")
    vectors = re.findall(r'^(\[1,"(\w+)".*)\n([0-9a-f]{64})$', page, re.MULTILINE)
    secret = hmac.digest(b"0" * 32, b"voicecache keys", "sha256")
    assert [kind for _, kind, _ in vectors] == list(ASKED)
    for payload, kind, digest in vectors:
        assert hmac.digest(secret, payload.encode(), "sha256").hex() == digest == key(kind).digest
