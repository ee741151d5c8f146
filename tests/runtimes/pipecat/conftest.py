import pytest

from tests.runtimes.guard import loopback_only  # noqa: F401
from tests.vendors import Vendors
from voicecache import VoiceCache


@pytest.fixture
async def vendors():
    async with Vendors() as vendors:
        yield vendors


@pytest.fixture
async def cache():
    async with VoiceCache("memory://") as cache:
        yield cache
