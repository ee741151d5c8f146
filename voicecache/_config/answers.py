"""The `[answers]` table of the configuration."""

import asyncio
import dataclasses
import json
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from voicecache._config.section import ConfigName, Located, Section
from voicecache._io.outputs import check_start
from voicecache._model.context import canonical_locale
from voicecache._responses.semantic.options import ERROR_BUDGET, SIMILARITY, TIMEOUT
from voicecache.answers import Answers, Approved, Match, OnnxEmbedder


class ApprovedSection(Section):
    file: Located
    tenant: ConfigName
    locale: Annotated[str, AfterValidator(canonical_locale)]
    dialogue_state: ConfigName
    calibrate: Located | None = None


class AnswersSection(Section):
    approved: tuple[ApprovedSection, ...] = ()
    learn: bool = True
    error_budget: float = Field(default=ERROR_BUDGET, gt=0, le=0.5)
    similarity: float = Field(default=SIMILARITY, gt=0, le=1)
    embedder: ConfigName | None = None
    timeout: float = Field(default=TIMEOUT, gt=0, le=60)
    vectors: Located | None = None
    shadow: Located | None = None

    @field_validator("embedder")
    @classmethod
    def _folder_or_repository(cls, name: str | None, info: ValidationInfo) -> str | None:
        folder = Path((info.context or {}).get("folder", ""), name or "")
        return str(folder) if name and folder.is_dir() else name

    def files(self) -> list[Approved]:
        return [Approved(**dict(each)) for each in self.approved]

    async def cache_arguments(self) -> dict[str, Any]:
        """What this table adds to the arguments of `VoiceCache`."""
        if self.shadow:
            check_start(self.shadow, rb'\{"tenant": ')
            _append(self.shadow, "")  # a file that cannot be written is an error now, not later
        embedder = await asyncio.to_thread(OnnxEmbedder, self.embedder) if self.embedder else None
        answers = Answers(
            approved=self.files(),
            learn=self.learn,
            error_budget=self.error_budget,
            similarity=self.similarity,
            embedder=embedder,
            timeout=self.timeout,
            vectors=self.vectors,
            shadow=partial(_record, self.shadow) if self.shadow else None,
        )
        return {"answers": answers}


def _record(path: Path, match: Match) -> None:
    _append(path, json.dumps(dataclasses.asdict(match)) + "\n")


def _append(path: Path, text: str) -> None:
    """For the owner's eyes only, as it holds callers' words."""
    with open(path, "a", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
        file.write(text)
