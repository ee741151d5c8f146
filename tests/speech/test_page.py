from tests.docs_examples import blocks, run_block
from tests.support import context
from voicecache import Source
from voicecache.testing import FakeSynthesizer


async def test_the_head_start_example():
    [example] = blocks("docs/speech.md")
    names = await run_block(example, tts=FakeSynthesizer(delay=0.06), caller=context())
    assert names["sources"] == [Source.COMPUTED] * 3 + [Source.HEAD_START]
