"""The steps that must be atomic on the server.

KEYS[1] is a shard's fence. An ordinary fence is a random token in hex. While purges run
it is "!", a random token, and a line for each purge with the patterns of what that one deletes.

Scripts are sent whole, which costs a few hundred bytes and works on a server that just restarted.
`allow-oom` lets a full server still be read and purged.
"""

from voicecache._storage.envelope import STAMP

#: ARGV: whether to read the other keys or only use them, a fresh token, and the fence's expiry.
READ = """#!lua flags=allow-oom
redis.call('SET', KEYS[1], ARGV[2], 'NX', unpack(ARGV, 3))
if ARGV[1] == 'read' then return redis.call('MGET', unpack(KEYS)) end
redis.call('TOUCH', KEYS[2])
return redis.call('MGET', KEYS[1])"""

#: ARGV: the fence that the miss saw, the value, and "PX" with its life in ms unless it is kept.
PUT = """#!lua
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[2], unpack(ARGV, 2))
return 1"""

#: Like `PUT`, with the stamp of the value to be replaced after the fence. A purge rewrites records
#: with it, so a full server must take it.
SWAP = f"""#!lua flags=allow-oom
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if redis.call('GETRANGE', KEYS[2], 0, {STAMP - 1}) ~= ARGV[2] then return 0 end
redis.call('SET', KEYS[2], unpack(ARGV, 3))
return 1"""

#: A marker is tiny, and a full server that refused it would go on serving what it withdraws.
#: KEYS[1] is its own key. ARGV: the value, and "PX" with its life in ms unless it is kept.
MARK = """#!lua flags=allow-oom
return redis.call('SET', KEYS[1], unpack(ARGV))"""

#: A script with a key reaches the right node of a cluster. It gives nothing if an ACL bars INFO.
MEMORY = """#!lua flags=allow-oom
return redis.acl_check_cmd('INFO') and redis.call('INFO', 'memory') or ''"""

#: Fails on a replica, and before Redis 7.
WRITABLE = """#!lua flags=allow-oom
return 1"""

#: KEYS[1] holds a shard's pinned entries. Deletes and counts the other KEYS, but for the kept
#: records: those have no expiry, or were adopted.
DROP = """#!lua flags=allow-oom
local dropped = 0
for at = 2, #KEYS do
  local name = KEYS[at]
  local expires = name:sub(-6) == ':fence' or redis.call('PTTL', name) >= 0
  local adopted = redis.call('ZSCORE', KEYS[1], name)
    and redis.call('GETRANGE', name, 0, 2) == 'VC\\1'
  if expires and not adopted then
    dropped = dropped + redis.call('UNLINK', name)
  end
end
return dropped"""

#: 0.1.0 did not mark warmed speech. Its shared clips that no count of hearers explains were warmed
#: or declared public, so they are listed as pinned. They keep their expiry, as they may be many.
#: KEYS: the shard's pinned entries, the clip and its count.
ADOPT = """#!lua flags=allow-oom
if redis.call('GETRANGE', KEYS[2], 0, 2) == 'VC\\1' and redis.call('EXISTS', KEYS[3]) == 0 then
  local ends = redis.call('PEXPIRETIME', KEYS[2])
  if ends > 0 then redis.call('ZADD', KEYS[1], ends, KEYS[2]) end
end"""

#: A pinned entry has no expiry in Redis, so `volatile` policies do not evict it. KEYS[1] holds the
#: shard's pinned entries, scored by when they end, and KEYS[2] is the entry to add.
PIN = """#!lua flags=allow-oom
local now = redis.call('TIME')[1] * 1000
for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now)) do
  if redis.call('PTTL', name) == -1 then redis.call('UNLINK', name) end
  redis.call('ZREM', KEYS[1], name)
end
local life = redis.call('PTTL', KEYS[2])
if life > 0 then
  redis.call('ZADD', KEYS[1], now + life, KEYS[2])
  redis.call('PERSIST', KEYS[2])
end"""

#: KEYS[2] holds the running purges, each scored by the end of its lease.
#: ARGV: "begin", "renew" or "end"; the purge's line; a fresh token; the lease in ms.
#: Gives 1 if the fence has hidden this purge's entries ever since its previous step.
PURGE = """#!lua flags=allow-oom
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
local held = string.find(redis.call('GET', KEYS[1]) or '', ARGV[2], 1, true) and 1 or 0
if ARGV[1] == 'end' then
  redis.call('ZREM', KEYS[2], ARGV[2])
else
  redis.call('ZADD', KEYS[2], now + ARGV[4], ARGV[2])
  redis.call('PEXPIRE', KEYS[2], ARGV[4])
end
local running = redis.call('ZRANGE', KEYS[2], 0, -1)
if #running == 0 then
  redis.call('DEL', KEYS[1])
elseif ARGV[1] == 'renew' and held == 1 then
  redis.call('PEXPIRE', KEYS[1], ARGV[4])
else
  redis.call('SET', KEYS[1], '!' .. ARGV[3] .. '\\n' .. table.concat(running, '\\n'), 'PX', ARGV[4])
end
return held"""
