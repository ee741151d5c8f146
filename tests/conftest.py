import os

import pytest
from hypothesis import settings

from voicecache._io.hub import silence_telemetry

pytest_plugins = ["tests.redis_servers"]

silence_telemetry()
os.environ.pop("VOICECACHE_SECRET", None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def piper():
    """The real default voice, loaded once per test process."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from voicecache.providers import Piper

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, Piper.load()).result()
