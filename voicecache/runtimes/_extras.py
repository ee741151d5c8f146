"""The check that a runtime is installed, in a version that its adapter was written for."""

import re
from importlib import metadata

from voicecache import MissingExtraError


def require(extra: str, distribution: str, *, least: tuple[int, int]) -> None:
    """Raise unless `distribution` is there, from `least` up to its next major version."""
    try:
        found = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise MissingExtraError(f"voicecache.runtimes.{extra}", extra) from None
    version = tuple(map(int, re.findall(r"\d+", found)[:2]))
    if not least <= version < (least[0] + 1, 0):
        wanted = f">={least[0]}.{least[1]},<{least[0] + 1}"
        raise MissingExtraError(
            f"{distribution} {found} is not supported ({wanted} is), so this adapter", extra
        )
