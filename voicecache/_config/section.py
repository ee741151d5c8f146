"""What every table of the configuration has in common."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from voicecache._model.context import MAX_NAME


class Section(BaseModel):
    """An unknown field is a mistake, and a message about a field never repeats its value."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )


def _not_blank(name: str) -> str:
    if not name.strip():
        raise ValueError("must not be empty")
    return name


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


#: An identifier or a revision.
ConfigName = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(_not_blank)]
#: A path that, if relative, starts at the folder of the configuration file.
Located = Annotated[Path, AfterValidator(_beside_the_file)]
