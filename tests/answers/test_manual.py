from tests.answers.support import write_csv
from tests.docs_examples import blocks, run_block
from tests.support import context
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer


async def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "faq.csv", [("when do you open", "At nine.")])
    (example,) = blocks("docs/answers.md")
    llm, sink = FakeResponder(lambda request: "Hm."), FakeSink()
    await run_block(example, llm=llm, tts=FakeSynthesizer(delay=0), context=context(), sink=sink)
    assert (sink.heard, llm.requests) == ("At nine.", [])
