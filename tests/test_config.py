import re
import tomllib

import pytest

from tests.docs_examples import ROOT, blocks, run_block
from voicecache import InputError, Settings
from voicecache._config import load
from voicecache._config.providers import ChatSection, SpeechSection
from voicecache.testing._simulation import scenario_file

PAGE = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
GATEWAY = f"""
listen = "127.0.0.1:8400"
store = "sqlite:///voicecache.db"

[speech]
url = "http://127.0.0.1:8880/v1"
revision = "voices-1"

[chat]
url = "http://127.0.0.1:11434/v1"
revision = "model-1"

[[principals]]
key_sha256 = "{"ab" * 32}"
tenant = "acme"
subject = "front-desk"
"""


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    def write_and_load(text, **environment):
        (tmp_path / "voice.toml").write_bytes(text.encode())
        with monkeypatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            return load(tmp_path / "voice.toml")

    return write_and_load


@pytest.mark.parametrize("text", [GATEWAY, "\ufeff" + GATEWAY.replace("\n", "\r\n")])
def test_a_file_is_read_and_its_paths_start_at_its_folder(loaded, tmp_path, text):
    config = loaded(text)
    assert config.store == f"sqlite:///{tmp_path}/voicecache.db"
    assert (config.chat.revision, config.principals[0].tenant) == ("model-1", "acme")
    assert config.cache == Settings()


def test_the_environment_overrides_the_file(loaded):
    config = loaded(
        "[cache]\nsharing = true\nlead = 0.1",
        VOICECACHE_STORE="redis://me:hunter2@127.0.0.1",
        VOICECACHE_CACHE__SHARING="false",
        VOICECACHE_CACHE__SHARE_AFTER="",
        VOICECACHE_SPEECH__PIPER='["one", "two"]',
        VOICECACHE_CHAT__URL="http://me:hunter2@127.0.0.1/v1",
        VOICECACHE_CHAT__REVISION="7",
        VOICECACHE_CHAT__API_KEY="hunter2",
        VOICECACHE_LISTEN="[::1]:8400",
        VOICECACHE_SECRET="not a field",
    )
    assert config.cache == Settings(sharing=False, lead=0.1)
    assert (config.store[:8], config.speech.piper) == ("redis://", ("one", "two"))
    assert (config.chat.revision, config.chat.key) == ("7", "hunter2")
    assert "hunter2" not in repr(config)


def test_the_file_is_found_by_variable_then_by_name_and_is_optional(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load().store == f"sqlite:///{tmp_path}/voicecache.db"
    (tmp_path / "voicecache.toml").write_text("cache.look_ahead = 1")
    (tmp_path / "other.toml").write_text("cache.look_ahead = 2")
    assert load().cache.look_ahead == 1
    monkeypatch.setenv("VOICECACHE_CONFIG", "other.toml")
    assert load().cache.look_ahead == 2
    monkeypatch.setenv("VOICECACHE_CONFIG", "gone.toml")
    with pytest.raises(InputError, match=r"gone\.toml: No such file"):
        load()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stor = "hunter2"', "stor: unknown field"),
        ('store = "mysql://me:hunter2@db"', "store: the store must be memory://"),
        ('cache.purge_bound = "hunter2"', "cache.purge_bound: Input should be a valid number"),
        ("cache.lead = inf", "cache.lead: Input should be a finite number"),
        ("cache.share_after = true", "cache.share_after: must be a number"),
        ("cache.self = 1", "cache.self: unknown field"),
        ("cache = 3", "cache: Input should be a valid dictionary"),
        ('speech.url = "http://127.0.0.1/v1"', "speech: revision is required with url"),
        ('chat = {url = "http://h/", revision = " "}', "chat.revision: must not be empty"),
        ("[speech]", "speech: give either url or piper"),
        ('chat = {url = "hunter2", revision = "1"}', "chat.url: must look like"),
        ('chat = {url = "http://h:hunter2/", revision = "1"}', "chat.url: must look like"),
        ("\nstore = hunter2", r"not valid TOML: .*line 2"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "1" * 5000, "not valid TOML"),
    ],
    ids=lambda it: it[:30],
)
def test_a_mistake_names_its_file_and_field_and_not_its_value(loaded, text, message):
    with pytest.raises(InputError, match=rf"voice\.toml: {message}") as raised:
        loaded(text)
    assert "hunter2" not in str(raised.value)


def test_a_pasted_space_is_named(loaded):
    with pytest.raises(InputError, match="line 2: a no-break space"):
        loaded('# \xa0\nstore\xa0= "memory://"')


def test_a_mistake_in_the_environment_names_the_variable(loaded):
    with pytest.raises(InputError, match=r"VOICECACHE_CACHE__TTL: cache\.ttl: unknown field"):
        loaded("", VOICECACHE_CACHE__TTL="5")
    with pytest.raises(InputError, match="VOICECACHE_STORE__URL: store is not a table"):
        loaded('store = "memory://"', VOICECACHE_STORE__URL="x")
    with pytest.raises(InputError, match="VOICECACHE_CACH__SHARING: cach is not a table"):
        loaded("", VOICECACHE_CACH__SHARING="false")
    with pytest.raises(InputError, match=r"VOICECACHE_SPEECH__PIPER: speech\.piper"):
        loaded("", VOICECACHE_SPEECH__PIPER="{" + "a." * 30_000 + "a = 1}")


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "[[{}]]", "a = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a.", "'#' . ", '"\\"".'])
@pytest.mark.parametrize("read", [load, scenario_file.load])
def test_a_key_of_very_many_parts_is_refused(tmp_path, form, part, read):
    before = 'x = """it\'s"""" # "\n'
    (tmp_path / "a.toml").write_text(before + form.format(part * 100 + "a"))
    with pytest.raises(InputError, match="line 2: a key has more than 16 parts"):
        read(tmp_path / "a.toml")


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_dots_in_a_string_or_a_comment_are_no_key(loaded, quote):
    dots = "a." * 100
    config = loaded(
        f"# {dots}\n[chat]\nurl = 'http://127.0.0.1/v1'\nrevision = {quote}{dots}{quote}"
    )
    assert config.chat.revision == dots


@pytest.mark.parametrize(
    ("table", "model"), [("cache", Settings), ("speech", SpeechSection), ("chat", ChatSection)]
)
def test_the_manual_lists_every_field_with_its_default(table, model):
    section = PAGE.split(f"## `[{table}]`")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (?:`(.*?)` )?\|", section, re.MULTILINE)
    listed = {name: tomllib.loads(f"it = {text}")["it"] if text else None for name, text in rows}
    defaults = {
        name: None if field.is_required() else field.get_default(call_default_factory=True)
        for name, field in model.model_fields.items()
    }
    assert listed == {
        name: list(it) if isinstance(it, tuple) else it for name, it in defaults.items()
    }


async def test_the_examples_of_the_manual_mean_the_same(loaded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = blocks("docs/configuration.md")
    cache = (await run_block(example))["cache"]
    config = loaded(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert config.cache == cache.settings and (tmp_path / "voice.db").exists()
