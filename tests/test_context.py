import copy
import dataclasses
import pickle

import pytest

from tests.support import FORMAT, context, open_cache, virtual
from voicecache import AudioFormat, Context, InputError, Settings
from voicecache.testing import FakeSynthesizer

NAMES = ["tenant", "subject", "locale", "voice", "policy_revision", "source_revision"]


@pytest.mark.parametrize("field", NAMES)
@pytest.mark.parametrize("value", ["", " \t", None, 7, b"acme", True, "x" * 513])
def test_a_blank_or_mistyped_field_is_refused_by_name(field, value):
    with pytest.raises(InputError, match=field):
        context(**{field: value})
    with pytest.raises(InputError, match=field):
        context().replace(**{field: value})


@pytest.mark.parametrize("field", [*NAMES, "permissions"])
def test_no_security_field_has_a_default(field):
    fields = {it.name: getattr(context(), it.name) for it in dataclasses.fields(Context)}
    del fields[field]
    with pytest.raises(TypeError, match=field):
        Context(**fields)


def test_an_unknown_field_is_refused():
    with pytest.raises(TypeError, match="tennant"):
        context(tennant="acme")


@pytest.mark.parametrize(
    "permissions", ["admin", b"admin", None, [True], [""], [["a"]], {"admin": False}, range(2000)]
)
def test_permissions_are_a_collection_of_names(permissions):
    with pytest.raises(InputError, match="permissions"):
        context(permissions=permissions)


@pytest.mark.parametrize("settings", ["fast", 3, {"speed": float("nan")}, {"a": [1]}, {1: 2}])
def test_voice_settings_are_named_scalars(settings):
    with pytest.raises(InputError, match="voice_settings"):
        context(voice_settings=settings)


@pytest.mark.parametrize("permissions", [["a"], {"a"}])
def test_later_changes_to_the_inputs_do_not_reach_the_snapshot(permissions):
    settings = {"speed": 1.0}
    snapshot = context(permissions=permissions, voice_settings=settings)
    permissions.clear()
    settings["speed"] = 2.0
    assert snapshot == context(permissions=["a"], voice_settings={"speed": 1.0})


def test_a_snapshot_cannot_be_rebound_or_changed_in_place():
    snapshot = context(voice_settings={"speed": 1.0})
    with pytest.raises(dataclasses.FrozenInstanceError):
        snapshot.tenant = "globex"
    with pytest.raises(AttributeError):
        snapshot.permissions.add("admin")
    with pytest.raises(TypeError):
        snapshot.voice_settings[0] = ("speed", 2.0)


def test_a_snapshot_can_go_to_another_process():
    snapshot = context(voice_settings={"speed": 1.0})
    assert pickle.loads(pickle.dumps(snapshot)) == copy.deepcopy(snapshot) == snapshot


@pytest.mark.parametrize(
    ("typed", "locale"),
    [
        ("en_us", "en-US"),
        ("EN-us", "en-US"),
        ("en", "en"),
        ("zh_hant_tw", "zh-Hant-TW"),
        ("es-419", "es-419"),
        ("de-CH-1996", "de-CH-1996"),
    ],
)
def test_a_locale_keeps_every_subtag_in_its_usual_spelling(typed, locale):
    assert context(locale=typed).locale == locale


@pytest.mark.parametrize("locale", ["english", "en US", "en-", "en_US.UTF-8", "en-US\n"])
def test_what_is_not_a_language_tag_is_refused(locale):
    with pytest.raises(InputError, match="language tag"):
        context(locale=locale)


def test_neither_a_repr_nor_an_error_shows_who_is_calling():
    assert "acme" not in repr(context()) and "caller-1" not in repr(context())
    with pytest.raises(InputError) as error:
        context(subject="private" * 100)
    assert "private" not in str(error.value)


@virtual
async def test_a_look_alike_of_a_context_reads_nothing():
    events = []
    async with open_cache(on_event=events.append) as cache:
        with pytest.raises(InputError, match="must be a Context"):
            cache.speech.speak(
                dataclasses.asdict(context()), FakeSynthesizer(), "Hi", format=FORMAT
            )
    assert events == []


@pytest.mark.parametrize("given", [(7999,), (48001,), (16000.0,), (16000, "mulaw"), (8000, "mp3")])
def test_an_unsupported_audio_format_is_refused(given):
    with pytest.raises(InputError):
        AudioFormat(*given)


@pytest.mark.parametrize("fields", [{"speech_tll": 5}, {"speech_ttl": 0}, {"look_ahead": "many"}])
def test_a_wrong_setting_is_named(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        Settings(**fields)
