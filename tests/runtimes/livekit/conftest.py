import pytest

from tests.runtimes.guard import loopback_only  # noqa: F401
from tests.runtimes.livekit.rig import Rig


@pytest.fixture
async def rig():
    async with Rig() as rig:
        yield rig
