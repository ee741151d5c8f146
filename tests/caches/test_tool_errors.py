import pytest

from tests.support import context, open_cache, virtual

ERRORS = [
    {"error": "timeout"},
    {"errors": [{"message": "denied"}]},
    {"isError": True, "content": []},
    {"ok": False},
    {"success": False, "message": "no such account"},
    {"status": "error"},
    {"status_code": 503},
    '{"error": {"code": 1}}',
    "Error: the bank is down",
    "ConnectionError('refused')",
    "Failed to reach the bank",
    [None, "error: timeout"],
]
VALUES = [{"error": None, "funds": 3}, {"errors": []}, {"ok": True}, {"status": "shipped"}, 500, ""]


@pytest.mark.parametrize("result", ERRORS + VALUES, ids=repr)
@virtual
async def test_a_result_is_stored_unless_it_reports_an_error(result):
    async def run():
        return result

    async with open_cache() as cache:
        for _ in range(2):
            options = {"name": "balance", "revision": "1", "arguments": {}, "ttl": 60}
            read = await cache.tools.read(context(), run, **options)
            await cache.flush()
    assert read.source == ("hit" if result in VALUES else "computed")
