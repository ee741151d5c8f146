"""Admin keys, and the requests of the phrase library's page."""

import asyncio
import json
import tomllib
from contextlib import asynccontextmanager

import pytest

from tests.archive.support import recording
from tests.gateway.support import SPEECH, configured, front, principal, speech
from tests.gateway.test_command import run
from tests.stores.support import source
from tests.support import until
from voicecache import InputError
from voicecache._config import load
from voicecache._gateway.admin import routes

UPSTREAM = "http://upstream.invalid"
GREETING = "Thanks for calling."


def admin(key="admin-1", tenants=("acme", "birch")):
    return {"key_sha256": principal(key)["key_sha256"], "tenants": tenants}


@asynccontextmanager
async def library(**changes):
    async with front(UPSTREAM, **{"admins": [admin()]} | changes) as proxy:
        for tenant in ("acme", "rival"):
            await source(proxy.gateway.cache, GREETING, sharing="tenant", tenant=tenant)
        yield proxy


async def send(proxy, method, path, key="admin-1", data=None, **query):
    async with proxy.session.request(
        method,
        f"{proxy.url}/admin/api/{path}",
        params={"tenant": "acme"} | query,
        headers={"Authorization": f"Bearer {key}"} if key else {},
        data=json.dumps(data) if isinstance(data, dict) else data,
    ) as response:
        return response.status, await response.read()


async def listed(proxy, tenant="acme"):
    return (await proxy.gateway.cache.phrases.search(tenant)).phrases


async def test_every_request_needs_an_admin_key_of_its_tenant():
    async with library() as proxy:
        before = [await listed(proxy, tenant) for tenant in ("acme", "rival")]
        requests = [it for it in proxy.gateway.admin.routes() if it.path.startswith("/admin/api/")]
        assert len(requests) >= 7
        for route in requests:
            for key, tenant, status in [
                ("", "acme", 401),
                ("unknown", "acme", 401),
                ("key-1", "acme", 403),
                ("admin-1", "rival", 200 if route.path.endswith("tenants") else 403),
            ]:
                [phrase] = before[tenant == "rival"]
                path = route.path.replace(routes._PHRASE, f"/admin/api/phrases/{phrase.id}")
                answer = await send(proxy, route.method, path[11:], key, {}, tenant=tenant)
                assert answer[0] == status and b"Thanks" not in answer[1]
        foreign = f"phrases/{before[1][0].id}"
        assert (await send(proxy, "GET", f"{foreign}/audio"))[0] == 400
        assert (await send(proxy, "DELETE", foreign))[0] == 400
        assert (await send(proxy, "GET", "phrases?tenant=rival"))[0] == 400
        assert [await listed(proxy, tenant) for tenant in ("acme", "rival")] == before
        assert (await proxy.send(SPEECH, speech(), key="admin-1")).status == 401


async def test_a_reload_revokes_a_key_even_during_its_upload():
    async def upload():
        yield recording()[:100]
        await revoked.wait()
        yield recording()[100:]

    async with library() as proxy:
        revoked, [phrase] = asyncio.Event(), await listed(proxy)
        path = f"phrases/{phrase.id}/recording"
        sending = asyncio.create_task(send(proxy, "PUT", path, data=upload()))
        await until(lambda: proxy.gateway.admin._changing)
        assert (await send(proxy, "PUT", path, data=recording()))[0] == 429
        proxy.gateway.reload(configured(UPSTREAM))
        revoked.set()
        assert (await sending)[0] == 401
        assert await listed(proxy) == (phrase,)
        assert (await proxy.send("/admin/", key="")).status == 404


async def test_a_bad_request_says_why_and_changes_nothing():
    async with library() as proxy:
        [phrase] = await listed(proxy)
        one = f"phrases/{phrase.id}"
        for method, path, data, status, why in [
            ("GET", "phrases?limit=100000", None, 400, b"limit"),
            ("GET", "phrases?order=loudest", None, 400, b"order"),
            ("POST", "pins", b"[" * 100_000, 400, b"recursion"),
            ("POST", "pins", {"phrases": ["Fine.", "..."]}, 400, b"a letter or a digit"),
            ("POST", "pins", {"phrases": ["x" * 2**20]}, 413, b"bytes"),
            ("PUT", f"{one}/rendering", {"say": 5}, 400, b"say"),
            ("PUT", f"{one}/recording", b"not audio", 400, b"recording"),
            ("PUT", f"{one}/recording", b"", 400, b"recording"),
            ("DELETE", "phrases/ph_0", None, 404, b"Not Found"),
        ]:
            answer = await send(proxy, method, path, data=data)
            assert answer[0] == status and why in answer[1], answer
        assert await listed(proxy) == (phrase,)


def test_a_minted_admin_key_has_its_tenants_and_is_no_principal(tmp_path):
    result = run("key", "--admin", "--tenant", "acme", "--tenant", 'b"é')
    minted = admin(result.stderr.split()[-1], ["acme", 'b"é'])
    assert tomllib.loads(result.stdout) == {"admins": [minted]}
    twin = f'[[principals]]\nkey_sha256 = "{minted["key_sha256"]}"\ntenant = "a"\nsubject = "b"\n'
    (tmp_path / "both.toml").write_text(result.stdout + twin)
    with pytest.raises(InputError, match="cannot be an admin key too"):
        load(tmp_path / "both.toml")
    for wrong in ([], ["--admin", "--subject", "s"], ["--tenant", "b", "--subject", "s"]):
        with pytest.raises(InputError):
            run("key", "--tenant", "a", *wrong)
