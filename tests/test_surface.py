"""Pins what programs may rely on. After adding to it, run `python -m tests.test_surface`."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import typing

import typer.main
from pydantic import BaseModel

import voicecache
from tests.docs_examples import ROOT
from voicecache._cli import build
from voicecache._config import Config

PINNED = ROOT / "tests/surface.txt"
PROTOCOLS = ("__aenter__", "__aiter__", "__await__", "__call__")


def public_modules(package=voicecache):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def default(value):
    plain = isinstance(value, str | int | float | tuple | None)
    return repr(value.value if isinstance(value, enum.Enum) else value) if plain else "..."


def signature(function):
    """Names, kinds and defaults. Annotations are spelt differently from one Python to the next."""
    parts, starred = [], False
    for it in inspect.signature(function).parameters.values():
        if it.kind is it.KEYWORD_ONLY and not starred:
            parts.append("*")
        starred |= it.kind in (it.KEYWORD_ONLY, it.VAR_POSITIONAL)
        stars = {it.VAR_POSITIONAL: "*", it.VAR_KEYWORD: "**"}.get(it.kind, "")
        parts.append(
            stars + it.name + ("" if it.default is it.empty else f"={default(it.default)}")
        )
    waits = " async" if inspect.iscoroutinefunction(function) else ""
    return f"({', '.join(part for part in parts if part not in ('self', 'cls'))}){waits}"


def written(cls, function):
    return not dataclasses.is_dataclass(cls) and function.__module__.startswith("voicecache")


def members(cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{member.name} = {member.value}" for member in cls)
        return
    if issubclass(cls, BaseModel):
        yield from cls.model_fields
        return
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("voicecache"):
            found |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
            if inspect.isfunction(start := vars(base).get("__init__")) and written(base, start):
                source = inspect.getsource(start)
                found |= dict.fromkeys(re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", source))
    for name, member in sorted(found.items()):
        if name in PROTOCOLS or not name.startswith("_"):
            is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
            yield name + (signature(getattr(cls, name)) if is_method else "")


def constructor(cls):
    """Nothing for a class that the library makes for you: its arguments are private."""
    if issubclass(cls, enum.Enum | BaseModel) or typing.Protocol in cls.__bases__:
        return ""
    if issubclass(cls, BaseException):
        return f" < {', '.join(base.__name__ for base in cls.__bases__)}"
    return "" if cls.__name__ in MADE_FOR_YOU else signature(cls)


MADE_FOR_YOU = set(
    """Conversation Event Gate Match Part Piece Piper ReadResult ResponseCache SpeechCache Step Tool
    ToolCache Turn TurnResult TwilioCall Utterance WebSocketCall Write WriteResult""".split()  # noqa: SIM905
)


def names():
    for module in public_modules():
        for name in sorted(getattr(module, "__all__", ())):
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing):
                yield path + constructor(thing)
                yield from (f"{path}.{member}" for member in members(thing))
            else:
                yield path + (signature(thing) if inspect.isfunction(thing) else "")


def commands(command, path):
    yield f"command {path}"
    for it in command.params:
        yield f"command {path} {' '.join([*it.opts, *it.secondary_opts])}"
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands(inner, f"{path} {name}")


def fields(annotation, path):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        for name, field in sorted(annotation.model_fields.items()):
            yield f"field {path}{name}{' required' if field.is_required() else ''}"
            yield from fields(field.annotation, f"{path}{name}.")
    for inner in typing.get_args(annotation):
        yield from fields(inner, path)


def routes():
    """All but those behind the demo page, which are the page's own."""
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("voicecache/_gateway/*.py"))
    for method, path in sorted(re.findall(r'web\.(get|post)\(\s*"(/[^"]+)"', source)):
        if not path.startswith("/demo/"):
            yield f"route {method.upper()} {path}"


def surface():
    cli = commands(typer.main.get_command(build()), "voicecache")
    return [*names(), *cli, *fields(Config, ""), *routes()]


def test_the_public_surface_is_the_pinned_one():
    assert surface() == PINNED.read_text(encoding="utf-8").splitlines()


def test_importing_the_package_loads_no_optional_or_heavy_dependency():
    program = "import sys, voicecache; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    heavy = {"aiohttp", "redis", "numpy", "typer", "piper", "onnxruntime", "pipecat", "livekit"}
    assert not heavy & set(loaded)


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", encoding="utf-8")
