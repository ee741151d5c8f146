import asyncio

import pytest

from tests.archive.support import OTHER_SECRET, exported
from tests.stores.support import real_cache


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    return asyncio.run(exported(tmp_path_factory.mktemp("archive")))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def target(tmp_path):
    async with real_cache(f"sqlite:///{tmp_path}/target.db", secret=OTHER_SECRET) as cache:
        yield cache
