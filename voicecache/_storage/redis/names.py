"""The names of Redis keys. An entry is `vc1:{TENANT.SHARD}:KIND:OWNER:TOPIC:DIGEST`."""

import zlib

from voicecache.ports import Key

PREFIX = "vc1"


def tag_of(key: Key, shards: int) -> str:
    # By topic, since keys that are read together must share a slot and a fence.
    return f"{key.tenant}.{zlib.crc32(key.topic.encode()) % shards if shards > 1 else 0}"


def name_of(tag: str, key: Key) -> str:
    return f"{PREFIX}:{{{tag}}}:{key.kind}:{key.owner}:{key.topic}:{key.digest}"


def key_of(name: bytes) -> Key | None:
    _, tag, *parts = name.decode(errors="replace").split(":")
    return Key(tag[1:].rpartition(".")[0], *parts) if len(parts) == 4 else None


def shard_name(tag: str, record: str) -> str:
    """The name of a shard's fence, running purges or pins."""
    return f"{PREFIX}:{{{tag}}}:{record}"


def pins_beside(name: bytes) -> bytes:
    """The name of the pins in the shard of another name."""
    return name.partition(b"}")[0] + b"}:pins"
