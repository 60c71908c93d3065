-- Carries out store commands in order, and then keeps the records within their limit. With none, it does only that.
--
-- A stored value is 16 hex digits of version, 8 of its first line's length, and then the value itself.
local prefix, limit, most_read = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local HEADER, MISSING, DONE, CONFLICT = 24, 0, 1, 2
-- Every record's key, by when it was written and by when it expires, and what each costs.
local written, expiring, costs = prefix .. 'written', prefix .. 'expiring', prefix .. 'costs'

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local growth, records, read = 0, 0, 0

local function uncount(key)
  growth = growth - (redis.call('HGET', costs, key) or 0)
end

local function remove(key)
  uncount(key)
  redis.call('HDEL', costs, key)
  redis.call('ZREM', written, key)
  redis.call('ZREM', expiring, key)
  redis.call('DEL', key)
end

local function holds(key, version)
  return redis.call('GETRANGE', key, 0, 15) == version
end

-- Each takes the index of its first argument, and gives its reply and how many arguments it has.
local commands = {}

function commands.get(at)
  local value = redis.call('GET', ARGV[at])
  read = read + #(value or '')
  return value or MISSING, 1
end

function commands.peek(at)
  local key = ARGV[at]
  local size = redis.call('STRLEN', key) - HEADER
  if size < 0 then return MISSING, 2 end
  if size <= tonumber(ARGV[at + 1]) then return commands.get(at), 2 end
  local line = tonumber(redis.call('GETRANGE', key, 16, HEADER - 1), 16) or 0
  read = read + line
  return { redis.call('GETRANGE', key, 0, HEADER + line - 1), size }, 2
end

-- Only a record has a cost.
function commands.put(at)
  local key, over, value, lifetime, cost = unpack(ARGV, at, at + 4)
  if not holds(key, over) then return CONFLICT, 5 end
  redis.call('SET', key, value, 'PX', lifetime)
  if cost ~= '0' then
    uncount(key)
    growth, records = growth + cost, records + 1
    redis.call('HSET', costs, key, cost)
    redis.call('ZADD', written, time[1] * 1000000 + time[2] + records, key)
    redis.call('ZADD', expiring, now + lifetime, key)
  end
  return DONE, 5
end

function commands.delete(at)
  if redis.call('HEXISTS', costs, ARGV[at]) == 1 then remove(ARGV[at]) else redis.call('DEL', ARGV[at]) end
  return DONE, 1
end

function commands.release(at)
  return holds(ARGV[at], ARGV[at + 1]) and commands.delete(at) or CONFLICT, 2
end

-- A reply counts against Redis's memory until it is read, so the caller must ask again for what does not fit.
local replies, at = {}, 4
while at <= #ARGV and read < most_read do
  local reply, arguments = commands[ARGV[at]](at + 1)
  replies[#replies + 1], at = reply, at + 1 + arguments
end

if records > 0 or growth ~= 0 or #ARGV == 3 then
  local function expired(most)
    return redis.call('ZRANGE', expiring, '-inf', now, 'BYSCORE', 'LIMIT', 0, most)
  end
  for _, key in ipairs(expired(records + 100)) do remove(key) end
  local before = redis.call('HGET', costs, 'total') or 0
  while before + growth > limit do
    local key = expired(1)[1] or redis.call('ZRANGE', written, 0, 0)[1]
    if key then
      remove(key)
    else
      -- The lists were evicted or deleted, so the count starts again.
      redis.call('UNLINK', costs)
      before, growth = 0, 0
    end
  end
  redis.call('HSET', costs, 'total', math.max(before + growth, 0))
end
return replies
