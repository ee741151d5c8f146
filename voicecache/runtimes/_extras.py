"""The check that a runtime is installed, in a version that its adapter was written for."""

import re
from importlib import metadata

from voicecache import MissingExtraError


def require(extra: str, distribution: str, *, tested: tuple[int, int]) -> None:
    """Raise unless `distribution` is there in the minor version that was tested."""
    try:
        found = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise MissingExtraError(f"voicecache.runtimes.{extra}", extra) from None
    version = tuple(map(int, re.findall(r"\d+", found)[:2]))
    if version != tested:
        wanted = f"{tested[0]}.{tested[1]}"
        raise MissingExtraError(
            f"{distribution} {found} is not tested ({wanted} is), so this adapter", extra
        )
