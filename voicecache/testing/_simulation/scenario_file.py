"""Reading scenario files. A mistake is refused, with the file and the field."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from voicecache._io.tables import read_text
from voicecache._io.toml import parse_toml
from voicecache._model.errors import InputError
from voicecache._model.settings import Settings
from voicecache.testing._simulation import replies
from voicecache.testing._simulation.scenario import (
    Caller,
    Expectation,
    Scenario,
    ScenarioStep,
    ToolSpec,
    Totals,
    World,
)

MAX_BYTES = 2**20
_TABLES: dict[str, type[BaseModel]] = {
    "callers": Caller,
    "tools": ToolSpec,
    "world": World,
    "step": ScenarioStep,
    "expect": Totals,
}


def find(paths: Sequence[Path]) -> list[Path]:
    """The given files, and the scenario files under the given folders."""
    found: list[Path] = []
    for path in paths:
        inside = [path]
        if path.is_dir():
            files = (it for it in path.rglob("*") if it.is_file() and not it.name.startswith("."))
            inside = sorted(it for it in files if it.suffix.lower() == ".toml")
        if not inside:
            raise InputError(f"{path}: no .toml files in this folder")
        found += inside
    return list(dict.fromkeys(found))


def load(path: Path) -> Scenario:
    fields = parse_toml(read_text(path, MAX_BYTES), path)
    try:
        scenario = Scenario.model_validate(fields)
    except ValidationError as error:
        # A misspelt field also shows as a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda it: it["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_describe(first)}") from None
    for problem in _problems(scenario):
        raise InputError(f"{path}: {problem}")
    return scenario


def _describe(error: ErrorDetails) -> str:
    place = error["loc"]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        table = Scenario if len(place) == 1 else _TABLES[str(place[0])]
        fields = Expectation.model_fields if len(place) > 3 else table.model_fields
        close = difflib.get_close_matches(str(place[-1]).lower(), fields, 1)
        message = f"unknown field; did you mean {close[0]}?" if close else "unknown field"
    elif error["type"] == "string_pattern_mismatch":
        message = "must be a plain name" if str(error["input"]).strip() else "must not be empty"
    named = "".join(f" {it + 1}" if isinstance(it, int) else f", {it}" for it in place)
    return f"{named[2:]}: {message}"


def _problems(scenario: Scenario) -> Iterator[str]:
    """What is wrong between fields."""
    try:
        Settings(**scenario.settings)
    except InputError as error:
        yield f"settings, {error}"
    for name, caller in scenario.callers.items():
        try:
            caller.context(name)
            caller.format(scenario.world)
        except InputError as error:
            yield f"callers, {name}: {error}"
    for name, tool in scenario.tools.items():
        for read in tool.invalidates:
            if read not in scenario.tools or scenario.tools[read].kind != "read":
                yield f"tools, {name}, invalidates: {read} is not a read tool"
        if tool.invalidates and tool.kind != "write":
            yield f'tools, {name}, invalidates: it needs kind = "write"'
        if tool.ahead and tool.kind != "read":
            yield f"tools, {name}, ahead: only a read can run ahead"
        if tool.sharing == "none" and tool.kind == "write":
            yield f"tools, {name}, sharing: a write affects a subject or a tenant"
        for field in replies.FIELD.findall(tool.returns):
            if field not in replies.OF_RESULTS:
                yield f"tools, {name}, returns: nothing fills {{{field}}}"
    for question, reply in scenario.replies.items():
        for name, _ in replies.CALL.findall(reply):
            if name not in scenario.tools:
                yield f"replies, {question}: there is no tool {name}"
        for field in replies.FIELD.findall(reply):
            if field not in (*replies.OF_REPLIES, *scenario.tools):
                yield f"replies, {question}: nothing fills {{{field}}}"
    script = replies.ReplyScript(scenario.replies)
    for number, step in enumerate(scenario.step, 1):
        for field, who in (("caller", step.caller), ("whose", step.whose)):
            if who is not None and who not in scenario.callers:
                yield f"step {number}, {field}: {who} is not under [callers]"
        if step.do == "ask" and not script.knows(step.text or ""):
            yield f"step {number}, text: this question is not under [replies]"
        if step.tool is not None and step.tool not in scenario.tools:
            yield f"step {number}, tool: there is no tool {step.tool}"
    if scenario.expect is None and not any(step.expect for step in scenario.step):
        yield "expect: the scenario expects nothing; give a step an expect table"
