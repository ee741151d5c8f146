"""`voicecache serve` and `voicecache key`, as an operator runs them."""

import asyncio
import re
import signal
import socket
import sys
import tomllib

import aiohttp
import pytest
from typer.testing import CliRunner

from tests.docs_examples import ROOT, blocks, run_block
from tests.gateway.support import SPEECH, principal, speech
from voicecache import InputError
from voicecache._cli import build
from voicecache._config import load

PRINCIPAL = f'[[principals]]\nkey_sha256 = "{"a" * 64}"\ntenant = "acme"\nsubject = "desk"\n'
CHAT = '[chat]\nurl = "http://127.0.0.1:9/v1"\nrevision = "1"\n'
TALK = '[conversation]\nagent = "a:b"\nvoice = "ada"\n'


def run(*arguments):
    return CliRunner().invoke(build(), list(arguments), catch_exceptions=False)


def mint(tenant="acme", subject="desk"):
    result = run("key", "--tenant", tenant, "--subject", subject)
    return result.stderr.split()[-1], result.stdout


def toml_blocks(page):
    return re.findall(r"^```toml\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_a_minted_table_holds_the_digest_and_any_name_as_text():
    name = 'a"\n[[principals]]\\ é😀\x7f'
    key, table = mint(name, name)
    assert tomllib.loads(table) == {"principals": [principal(key, name, name)]}
    assert key not in table and key != mint()[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('listen = "8400"\n', "listen: .*HOST:PORT"),
        (PRINCIPAL.replace("a" * 64, "my-key"), r"principals\.0\.key_sha256: .*64 hex"),
        (PRINCIPAL.replace('tenant = "acme"', ""), r"principals\.0\.tenant"),
        (PRINCIPAL + "may_shere = true", r"principals\.0\.may_shere"),
        (PRINCIPAL + PRINCIPAL.replace("a" * 64, "A" * 64), "principals: .*0 and 1.*key_sha256"),
        (TALK.replace("a:b", "agent.py"), r"conversation\.agent: .*module:function"),
        (TALK + 'origins = ["*"]', r"conversation\.origins\.0"),
        ('[twilio]\nurl = "https://a.example"\nauth_token = "t"\nconverse = "a:b"', "conversation"),
        (PRINCIPAL, "nothing to serve"),
        ('[vapi]\nvoice = "ada"', "principals: there are none"),
        (CHAT, "principals: there are none"),
    ],
)
def test_a_mistake_in_the_configuration_names_its_field(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message) as error:
        run("serve", "--config", str(tmp_path / "a.toml"))
    assert "my-key" not in str(error.value)


def test_a_port_in_use_and_a_demo_off_loopback_are_refused(tmp_path):
    (tmp_path / "a.toml").write_text(CHAT + PRINCIPAL)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(InputError, match=r"listen: .*in use"):
            run("serve", "--config", str(tmp_path / "a.toml"), "--listen", address)
    with pytest.raises(InputError, match="loopback"):
        run("serve", "--demo", "--listen", "0.0.0.0:8400")


def test_the_manuals_call_tables_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("VOICECACHE_TWILIO__AUTH_TOKEN", "t")
    text = "".join(toml_blocks("docs/websocket.md") + toml_blocks("docs/twilio.md"))
    (tmp_path / "a.toml").write_text(text)
    config = load(tmp_path / "a.toml")
    assert config.conversation.folder == tmp_path and config.twilio.numbers[0].tenant == "acme"


async def test_the_manuals_gateway_serves_reloads_and_drains(tmp_path, vendors, monkeypatch):
    file, (key, table), (later_key, later_table) = tmp_path / "voicecache.toml", mint(), mint()
    base = re.sub(r"http://127\.0\.0\.1:\d+", vendors.url, toml_blocks("docs/gateway.md")[0])
    file.write_text(base + table)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "voicecache", "serve", "--config", file, "--listen", "127.0.0.1:0"),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        cwd=ROOT,
    )

    async def reload(text, until):
        file.write_text(text)
        process.send_signal(signal.SIGHUP)
        await process.stderr.readuntil(until)

    def speak(key, text="Hello there."):
        headers = {"Authorization": f"Bearer {key}"}
        return aiohttp.request("POST", url + SPEECH, json=speech(text), headers=headers)

    try:
        url = (await process.stdout.readline()).decode().split()[-1]
        monkeypatch.setenv("GATEWAY_KEY", key)
        (example,) = blocks("docs/gateway.md")
        names = await run_block(example.replace("http://127.0.0.1:8400", url))
        await names["client"].close()
        assert names["status"].startswith("voicecache; hit") and len(vendors.speech) == 1

        await reload("listen = ", b"not reloaded")
        async with speak(key) as response:
            assert response.status == 200
        await reload(base + later_table, b"1 revoked")
        async with speak(key) as response:
            assert response.status == 401

        hold = vendors.hold("now")
        async with speak(later_key, "Bye now.") as response:
            process.terminate()
            await process.stderr.readuntil(b"draining")
            hold.release()
            assert len(vendors.heard(await response.read(), 24000)) == 2
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()
