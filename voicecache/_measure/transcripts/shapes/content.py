"""A message's content: a string, or blocks as any of the model APIs write them."""

import re
from collections.abc import Iterator

from voicecache._measure.transcripts.fields import Fields, shown
from voicecache._measure.transcripts.shapes import anthropic, bedrock, gemini
from voicecache._measure.transcripts.transcript import Part, Transcript
from voicecache._model.errors import InputError

_OF_A_TOOL = re.compile("tool|function|call|execut", re.IGNORECASE)


def parts(content: object, transcript: Transcript) -> Iterator[Part]:
    """Images, audio and the model's reasoning are not spoken, and are passed over."""
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, str | None):
            yield block or ""
        elif not isinstance(block, dict):
            raise InputError('"content" must be a string, null or a list of text parts')
        elif (part := _part(fields := Fields(block))) is not None:
            yield part
        else:
            kinds = (
                [fields.text("type")] if "type" in fields else [it for it in block if it in fields]
            )
            if tools := list(filter(_OF_A_TOOL.search, kinds)):
                transcript.warn(f"blocks of the kind {shown(tools)} are not counted as tool calls")


def _part(block: Fields) -> Part | None:
    for shape in (anthropic.SHAPE, bedrock.SHAPE, gemini.SHAPE):
        if (part := shape.block(block)) is not None:
            return part
    if block.text("type") in ("reasoning", "reasoning_text", "thinking"):
        return None
    return block.text("text", "transcript", "refusal") or None


def prompt(value: object) -> str:
    """A system prompt that is given beside the messages."""
    blocks = Fields(value).get("parts") or value
    texts = blocks if isinstance(blocks, list) else [blocks]
    return "\n".join(it if isinstance(it, str) else Fields(it).text("text") for it in texts).strip()
