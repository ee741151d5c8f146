"""The application's own code, which a setting or an option names as `module:function`."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Any

from voicecache._model.errors import InputError
from voicecache.ports import Synthesizer


def load_function(field: str, reference: str, folder: Path, arity: int) -> Callable[..., Any]:
    """Import a function, looking in `folder` first. Errors name `field`, where it was given."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(reference)
        inspect.signature(found).bind(*[None] * arity)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"{field}: cannot load {reference}: {error}") from None
    except TypeError:
        arguments = ("no arguments", "one argument")[arity]
        raise InputError(f"{field}: {reference} must be a function of {arguments}") from None
    return found


async def open_result(made: Any, stack: AsyncExitStack) -> Any:
    """A factory may return its product, an awaitable of it, or an async context manager."""
    if inspect.isawaitable(made):
        made = await made
    if isinstance(made, AbstractAsyncContextManager):
        made = await stack.enter_async_context(made)
    return made


async def load_synthesizer(
    field: str, reference: str, folder: Path, stack: AsyncExitStack
) -> Synthesizer:
    made: Synthesizer = await open_result(load_function(field, reference, folder, arity=0)(), stack)
    if not all(hasattr(made, it) for it in ("revision", "word_times", "synthesize")):
        raise InputError(f"{field}: it gave {type(made).__name__}, not a synthesizer")
    return made
