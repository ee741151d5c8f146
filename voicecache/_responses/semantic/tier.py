"""Opens the semantic tier. Its modules load only then, so that `import voicecache` stays light."""

import asyncio

from voicecache._fills.core import Core
from voicecache._model.errors import InputError
from voicecache._responses.cache import SemanticTier
from voicecache._responses.semantic.options import Answers


async def open_tier(answers: Answers, core: Core) -> SemanticTier:
    if not isinstance(answers, Answers):
        raise InputError(f"answers must be an Answers, not {type(answers).__name__}")
    from voicecache._responses.semantic.library import Library
    from voicecache._responses.semantic.search import Tier

    return Tier(answers, await asyncio.to_thread(Library, answers), core)
