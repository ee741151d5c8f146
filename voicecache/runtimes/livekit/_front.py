"""What the cached TTS and the cached LLM show of the plugin behind them."""

from typing import Any, Generic, TypeVar

from livekit.agents import llm, tts

P = TypeVar("P", tts.TTS[Any], llm.LLM[Any])


class Front(Generic[P]):
    _plugin: P

    def __getattr__(self, name: str) -> Any:
        """`update_options`, and whatever else is the plugin's own."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._plugin, name)

    @property
    def model(self) -> str:
        return self._plugin.model

    @property
    def provider(self) -> str:
        return self._plugin.provider
