import pytest

from tests.hosts.cases import CASES


@pytest.mark.parametrize("name", CASES)
async def test_the_host_keeps_the_rule(host, name):
    await CASES[name](host)
