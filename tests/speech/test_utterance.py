import asyncio
from unittest.mock import AsyncMock, Mock

from tests.support import virtual
from voicecache._speech.cache import Utterance


@virtual
async def test_a_barge_in_while_an_utterance_closes_still_closes_its_plan():
    pieces, close = [Mock()], AsyncMock()

    async def plan():
        if pieces:
            return pieces.pop()
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(1)

    async def speak():
        async with Utterance(plan=plan, look_ahead=1, close=close) as utterance:
            await anext(utterance)
            await asyncio.sleep(1)

    turn = asyncio.create_task(speak())
    await asyncio.sleep(1.5)
    turn.cancel()
    await asyncio.sleep(1)
    close.assert_awaited_once()
