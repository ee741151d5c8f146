"""Finds and runs the examples of the manual."""

import ast
import inspect
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page):
    """The Python blocks of a page, given by its path from the project's root."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page):
    """The words of each line in a page's shell blocks."""
    text = (ROOT / page).read_text(encoding="utf-8")
    scripts = re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    lines = "".join(scripts).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


async def run_block(code, **names):
    """Run a block, which may await at its top level. Gives the names that it ends with."""
    compiled = compile(code, "<example>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    names.setdefault("__name__", "example")
    result = eval(compiled, names)
    if inspect.iscoroutine(result):
        await result
    return names
