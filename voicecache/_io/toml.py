"""TOML, wherever it is read or printed."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from voicecache._model.errors import InputError

#: The parser's time and memory grow with the square of the parts of a dotted key.
MAX_KEY_PARTS = 16

_STRING = r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?"""
_LONG_KEY = rf"(?:\.[ \t]*+(?:[\w-]++|{_STRING})[ \t]*+){{{MAX_KEY_PARTS}}}"
# Strings and comments are matched too, so that the dots in them are passed over.
_TOKEN = re.compile(
    rf"(?P<long_key>{_LONG_KEY})|(?P<pasted_space>\xa0)"
    r'|"""(?:[^"\\]|\\(?s:.)|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    rf"|{_STRING}|#.*"
)
_PROBLEMS = {
    "long_key": f"a key has more than {MAX_KEY_PARTS} parts",
    "pasted_space": "a no-break space; type a plain one",
}


def parse_toml(text: str, source: object) -> dict[str, Any]:
    """A mistake is an `InputError` that names `source`."""
    for token in _TOKEN.finditer(text):
        if token.lastgroup:
            line = text.count("\n", 0, token.start()) + 1
            raise InputError(f"{source}, line {line}: {_PROBLEMS[token.lastgroup]}")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{source}: not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{source}: nested too deeply") from None


def toml_table(name: str, fields: Mapping[str, str | Sequence[str]]) -> str:
    """One table of an array, to add to a configuration. It is ASCII, for any terminal."""
    lines = (f"{key} = {_value(value)}" for key, value in fields.items())
    return "\n".join(["", f"[[{name}]]", *lines])


def _value(value: str | Sequence[str]) -> str:
    if not isinstance(value, str):
        return f"[{', '.join(map(_value, value))}]"
    return '"' + re.sub(r'[^ -~]|["\\]', lambda match: f"\\U{ord(match[0]):08x}", value) + '"'
