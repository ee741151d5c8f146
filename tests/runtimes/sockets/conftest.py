import pytest

from voicecache import Agent, AllowAll, Settings, VoiceCache
from voicecache.testing import FakeResponder, FakeSynthesizer


@pytest.fixture
async def make_agent():
    """Agents that answer by repeating the question."""
    async with VoiceCache("memory://", settings=Settings(sink_timeout=20)) as cache:

        def make(authority=None):
            return Agent(
                cache,
                synthesizer=FakeSynthesizer(delay=0),
                responder=FakeResponder(lambda request: request.messages[-1].content, delay=0),
                authority=authority or AllowAll(),
            )

        yield make
