"""Opens the semantic tier. Its modules load only then, so that `import voicecache` stays light."""

import asyncio

from voicecache._answers.options import Answers
from voicecache._caches.core import Core
from voicecache._caches.responses import SemanticTier
from voicecache._errors import InputError


async def open_tier(answers: Answers, core: Core) -> SemanticTier:
    if not isinstance(answers, Answers):
        raise InputError(f"answers must be an Answers, not {type(answers).__name__}")
    from voicecache._answers.library import Library
    from voicecache._answers.search import Tier

    return Tier(answers, await asyncio.to_thread(Library, answers), core)
