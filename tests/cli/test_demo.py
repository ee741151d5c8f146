import os
import socket
import subprocess
import sys

import pytest
import soundfile

from tests.browser import PHONE, opened
from tests.docs_examples import ROOT
from tests.support import FORMAT, open_cache
from voicecache import AllowAll
from voicecache._demo.shop import Backend, caller, shop_agent
from voicecache.ports import ToolCall
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer, run_virtual


def voicecache(*arguments, prelude="", **environment):
    program = f"{prelude}\nfrom voicecache._cli import main\nmain()"
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | environment,
    )


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


def test_the_demo_shows_each_case_and_writes_what_was_heard(tmp_path):
    done = voicecache("demo", "--out", tmp_path, NO_COLOR="1")
    assert done.returncode == 0, done.stderr
    rows = [
        " ".join(word for word in line.split() if word != "ms" and not word[0].isdigit())
        for line in done.stdout.splitlines()
        if line.rstrip().endswith(("completed", "interrupted", "denied"))
    ]
    assert rows == [
        "cold (greeting) computed completed",
        "when are you open computed computed completed",
        "warm (greeting) hit completed",
        "when are you open hit hit completed",
        "other-tenant (greeting) computed completed",
        "when are you open computed computed completed",
        "barge-in what is on the menu computed computed interrupted",
        "when are you open hit hit completed",
        "revocation when are you open denied",
        "write how many points computed computed computed completed",
        "how many points computed hit hit completed",
        "order a latte computed applied computed completed",
        "how many points computed computed computed completed",
        "ahead (greeting) hit completed",
        "how many points prepared prepared prepared completed",
    ]
    assert "scripted" in done.stdout
    heard = {path.stem: soundfile.info(path) for path in tmp_path.glob("*.wav")}
    assert " ".join(sorted(heard)) == "1-cold 2-warm 3-other-tenant 4-barge-in 6-write 7-ahead"
    assert all(it.subtype == "PCM_16" and it.duration > 3 for it in heard.values())
    assert soundfile.read(tmp_path / "2-warm.wav")[0].std() > 0.01
    with opened(tmp_path / "timeline.html", PHONE) as page:
        assert page.locator("audio").count() == len(heard)
        write = page.locator("#t6 .mark").all_text_contents()
        assert [it for it in write if it.startswith(("tool:", "write"))] == [
            "write applied",
            "tool: points",
            "tool: order_latte",
            "tool: points",
        ]


@pytest.mark.parametrize(
    ("words", "orders"),
    [
        ("Order me a latte", True),
        ("I’d like a latte, please.", True),
        ("Could I have another latte?", True),
        ("Cancel my order", False),
        ("Don't order a latte", False),
        ("Where is my order?", False),
        ("Order a latte? No.", False),
        ("Order me a tea", False),
        ("Did you buy a latte", False),
    ],
)
def test_the_shop_orders_only_when_plainly_asked_whatever_its_model_proposes(words, orders):
    async def placed(responder):
        backend = Backend()
        async with open_cache() as cache:
            agent = shop_agent(cache, FakeSynthesizer(), AllowAll(), backend, responder)
            async with agent.conversation(caller("shop", "one"), FakeSink(FORMAT)) as call:
                await call.ask(words)
        return backend.orders.total()

    order = ToolCall(name="order_latte", arguments="{}")
    eager = FakeResponder(lambda it: [order] if it.messages[-1].role == "user" else "Well.")
    assert run_virtual(placed(None)) == run_virtual(placed(eager)) == orders


def refused(done, cause):
    return done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


def test_an_unreachable_model_hub_is_named(tmp_path, closed_port):
    hub = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": closed_port}
    done = voicecache("demo", "--out", tmp_path, **hub)
    assert refused(done, "could not download"), done.stderr


def test_a_missing_extra_is_named(tmp_path):
    done = voicecache("demo", "--out", tmp_path, prelude="import sys; sys.modules['piper'] = None")
    assert refused(done, "pip install '.[local]'"), done.stderr


def test_a_folder_without_the_voice_is_named(tmp_path):
    done = voicecache("demo", "--out", tmp_path, "--voice-folder", tmp_path)
    assert refused(done, "medium.onnx: No such file"), done.stderr


def test_an_unreachable_chat_server_is_named(tmp_path, closed_port):
    done = voicecache("demo", "--out", tmp_path, "--chat-url", closed_port)
    assert refused(done, f"{closed_port} failed"), done.stderr
