"""What the errors of Redis mean, in words that hold no data."""

import contextlib
from collections.abc import Iterator

from redis.exceptions import (
    AuthenticationError,
    MovedError,
    NoPermissionError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)

from voicecache._model.errors import StoreError
from voicecache._storage.redis.names import PREFIX

_ACL = f"~{PREFIX}:* +@all -@dangerous"
IS_CLUSTER = "this Redis is a cluster: use a redis+cluster:// URL"
FAILURES = (RedisError, RedisClusterException, OSError)


@contextlib.contextmanager
def store_errors() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise StoreError(problem(error)) from None


def mistake(error: BaseException) -> str | None:
    """What is wrong with the address or the server, if waiting would not mend it."""
    cause = error.__cause__ or error if isinstance(error, RedisClusterException) else error
    said = str(error)
    if isinstance(cause, AuthenticationError):
        return "Redis refused the user name or the password"
    if "Cluster mode is not enabled" in said:
        return "this Redis is not a cluster: use a redis:// URL"
    if not isinstance(cause, ResponseError):
        return None
    if isinstance(cause, MovedError):
        return IS_CLUSTER
    if isinstance(cause, ReadOnlyError):
        return "this Redis is a replica: use the address of its primary"
    if isinstance(cause, NoPermissionError) or "user executing" in said or "ACL" in said:
        return f"this user's ACL bars the cache, which needs {_ACL} ({problem(cause)})"
    if "compiling script" in said or "unknown command" in said:
        return f"the store needs Redis 7.0 or later, or Valkey, with scripts ({problem(cause)})"
    return "Redis has no database of the number in the URL" if "DB index" in said else None


def problem(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "Redis did not answer in time"
    # A server's error can quote the arguments of a command.
    return f"Redis: {str(error).partition(', with args')[0][:200] or type(error).__name__}"
