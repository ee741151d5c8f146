"""Every use of Pipecat's protected members. The extra caps Pipecat at the versions tested."""

import inspect
from typing import Any

from pipecat.services.llm_service import LLMService


def tool_functions(llm: LLMService[Any]) -> dict[str | None, Any]:
    """The application's function behind each registered name. None stands for any other name."""
    return {name: _unwrapped(item.handler) for name, item in llm._functions.items()}


def _unwrapped(handler: Any) -> Any:
    if getattr(handler, "__qualname__", "").endswith(
        "_create_transition_func.<locals>.transition_func"
    ):
        handler = inspect.getclosurevars(inspect.unwrap(handler)).nonlocals["handler"]  # Flows
    return getattr(handler, "function", handler)  # a direct function's wrapper
