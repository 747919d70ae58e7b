r"""The Redis store's keys, and the Lua scripts that change them together.

Every key starts with the namespace in braces, as in `{aibatch}:due`. None has an expiry.

    record:KEY   hash        version, data, label, and page:NAME for each page
    pages:KEY    sorted set  the record's page:NAME fields, so that a prefix is a range
    due          sorted set  KEY, scored by due time
    keys         sorted set  KEY, in name order
    labels       sorted set  LABEL\0KEY, in name order

A record shares one hash with its pages, so a Redis that evicts takes all of it or none.
"""

# KEYS: record, pages, due, keys, labels. ARGV starts with the record's key and the version expected.
_IF_VERSION_MATCHES = r"""
local record, pages, due, keys, labels = unpack(KEYS)
local key = ARGV[1]
local version, old_label = unpack(redis.call('HMGET', record, 'version', 'label'))
if (version or '0') ~= ARGV[2] then return 0 end
"""

# ARGV goes on: data, due time or '', LABEL\0 or '', a count of prefixes to drop, those, field and page pairs.
SWAP = (
    _IF_VERSION_MATCHES
    + r"""
local due_time, label, last_prefix = ARGV[4], ARGV[5], 6 + ARGV[6]

-- A full Redis refuses only a script's first write, and only one that adds data. So this comes first.
redis.call('HSET', record, 'version', ARGV[2] + 1, 'data', ARGV[3], 'label', label)
if not version then redis.call('ZADD', keys, 0, key) end
if due_time == '' then redis.call('ZREM', due, key) else redis.call('ZADD', due, due_time, key) end
if label ~= old_label then
    if old_label then redis.call('ZREM', labels, old_label .. key) end
    if label ~= '' then redis.call('ZADD', labels, 0, label .. key) end
end

for i = 7, last_prefix do
    local first, last = '[' .. ARGV[i], '(' .. ARGV[i] .. '\255'
    for _, field in ipairs(redis.call('ZRANGEBYLEX', pages, first, last)) do
        redis.call('HDEL', record, field)
    end
    redis.call('ZREMRANGEBYLEX', pages, first, last)
end
for i = last_prefix + 1, #ARGV, 2 do
    redis.call('HSET', record, ARGV[i], ARGV[i + 1])
    redis.call('ZADD', pages, 0, ARGV[i])
end
return 1
"""
)

DELETE = (
    _IF_VERSION_MATCHES
    + """
if not version then return 0 end
redis.call('UNLINK', record, pages)
redis.call('ZREM', due, key)
redis.call('ZREM', keys, key)
redis.call('ZREM', labels, old_label .. key)
return 1
"""
)

# KEYS: an index. ARGV: the start of every record's Redis key, the range command, its two bounds, the limit,
# and the LABEL\0 that starts each member, or ''.
LIST = """
local index, limit, label = KEYS[1], tonumber(ARGV[5]), ARGV[6]
local found = {}
repeat
    local members = redis.call(ARGV[2], index, ARGV[3], ARGV[4], 'LIMIT', #found, limit - #found)
    local pruned = false
    for _, member in ipairs(members) do
        local key = string.sub(member, #label + 1)
        local record = redis.call('HMGET', ARGV[1] .. key, 'version', 'data', 'label')
        if record[1] and (label == '' or label == record[3]) then
            found[#found + 1] = {key, record[1], record[2]}
        else
            -- The record was evicted. Left in the index, it would hide the live ones behind it.
            redis.call('ZREM', index, member)
            pruned = true
        end
    end
until not pruned
return found
"""
