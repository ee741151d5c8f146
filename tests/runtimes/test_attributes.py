"""What is keyed of the objects that a voice is built with."""

from types import SimpleNamespace

from openai import AsyncOpenAI
from pipecat.services.aws.tts import AWSPollyTTSService

from voicecache.runtimes._attributes import plain


def test_kokoro_is_keyed_on_what_its_files_hold(tmp_path):
    def keyed(folder, model, voices):
        (folder := tmp_path / folder).mkdir(exist_ok=True)
        paths = {"model_path": folder / "model.onnx", "voices_path": folder / "voices.bin"}
        for path, content in zip(paths.values(), (model, voices), strict=True):
            path.write_text(content)
        return plain(SimpleNamespace(config=SimpleNamespace(**paths)))  # as kokoro-onnx has them

    first = keyed("a", "model", "voices")
    assert keyed("b", "model", "voices") == first
    assert first not in (keyed("a", "other model", "voices"), keyed("a", "model", "other voices"))


def test_polly_is_keyed_on_its_region_and_not_its_credentials():
    def keyed(secret, region):
        polly = AWSPollyTTSService(
            api_key=secret, aws_access_key_id=secret, aws_session_token=secret, region=region
        )
        return plain({name: it for name, it in vars(polly).items() if name.startswith("_aws")})

    assert keyed("old", "eu-west-1") == keyed("new", "eu-west-1") != keyed("old", "us-west-2")


def test_a_client_without_headers_of_its_own_has_the_key_that_stored_entries_have():
    client = AsyncOpenAI(api_key="k", base_url="http://127.0.0.1:9/v1", organization="o")
    assert plain(client) == {"type": "AsyncOpenAI", "endpoint": "http://127.0.0.1:9/v1/"}
