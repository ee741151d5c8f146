import pytest

from tests.gateway.support import front
from tests.vendors import Vendors


@pytest.fixture
async def vendors():
    async with Vendors() as vendors:
        vendors.word_seconds = 0.1
        yield vendors


@pytest.fixture
async def proxy(vendors):
    async with front(vendors.url) as proxy:
        yield proxy
