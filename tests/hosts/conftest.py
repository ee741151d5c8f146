import pytest

from tests.hosts.drivers import HOSTS, Host
from tests.runtimes.conftest import quick_set_up  # noqa: F401
from tests.runtimes.livekit.conftest import loopback_only, rig  # noqa: F401


@pytest.fixture(params=HOSTS)
async def host(request, rig):  # noqa: F811
    return Host(request.param, rig)
