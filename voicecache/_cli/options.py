"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

VoiceOption = Annotated[str, Option(help="A Piper voice.")]
VoiceFolderOption = Annotated[
    Path | None, Option(help="Read the voice from here, not from Hugging Face.")
]
AgentOption = Annotated[
    str | None, Option(help="The speaker who is the agent, if the file has names.")
]
