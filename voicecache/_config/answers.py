"""The `[answers]` table of the configuration."""

from typing import Any

from voicecache._config.section import Section


class AnswersSection(Section):
    async def cache_arguments(self) -> dict[str, Any]:
        """What this table adds to the arguments of `VoiceCache`."""
        return {}
