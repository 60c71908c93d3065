-- The queue: a list for each line, and for each consumer a hash of what it holds.
--
-- An entry is 1 if it was delivered before and else 0, 8 hex digits for the share that it waits for, and the message.
-- A receipt is the line's name, a space, and a number that rises.
local prefix, bell, operation = ARGV[1], ARGV[2], ARGV[3]
local NO_SHARE = '--------'
-- The bytes in each line and with each consumer, and the time by which each consumer must be heard from again.
local bytes, consumers = prefix .. 'bytes', prefix .. 'consumers'

local function held_by(consumer) return prefix .. 'held:' .. consumer end
local function shares_in(line) return prefix .. line .. ':shares' end

local function count(line, entry, step)
  redis.call('HINCRBY', bytes, line, step * #entry)
  local share = entry:sub(2, 9)
  if share ~= NO_SHARE and redis.call('HINCRBY', shares_in(line), share, step) <= 0 then
    redis.call('HDEL', shares_in(line), share)
  end
end

-- Consumers that have room take until a line is empty, so only the first entry after that needs the bell.
local should_ring = false
local function push(side, line, entry)
  should_ring = redis.call(side, prefix .. line, entry) == 1 or should_ring
  count(line, entry, 1)
end

local function give_back(consumer, receipt)
  local entry = redis.call('HGET', held_by(consumer), receipt)
  if entry then push('LPUSH', receipt:match('^%S+'), '1' .. entry:sub(2)) end
end

local function dismiss(consumer)
  local receipts, numbers = redis.call('HKEYS', held_by(consumer)), {}
  for _, receipt in ipairs(receipts) do numbers[receipt] = tonumber(receipt:match('%d+$')) end
  table.sort(receipts, function(left, right) return numbers[left] > numbers[right] end)
  for _, receipt in ipairs(receipts) do give_back(consumer, receipt) end
  redis.call('DEL', held_by(consumer))
  redis.call('HDEL', bytes, consumer)
  redis.call('ZREM', consumers, consumer)
end

-- Reads a count, and that many pairs of a receipt and whether it is done with. Gives the next index, and their bytes.
local function settle(consumer, at)
  local freed = 0
  for pair = at + 1, at + 2 * ARGV[at], 2 do
    if ARGV[pair + 1] == '0' then give_back(consumer, ARGV[pair]) end
    freed = freed + redis.call('HSTRLEN', held_by(consumer), ARGV[pair])
    redis.call('HDEL', held_by(consumer), ARGV[pair])
  end
  return at + 2 * ARGV[at] + 1, freed
end

local function stay(consumer, lifetime)
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  redis.call('ZADD', consumers, now + lifetime, consumer)
  for _, silent in ipairs(redis.call('ZRANGE', consumers, '-inf', now, 'BYSCORE')) do dismiss(silent) end
end

-- The length and the bytes of each line named from `first` on, and then of all that consumers hold.
local function measure(first)
  local sizes = {}
  for at = first, #ARGV do
    local length = redis.call('LLEN', prefix .. ARGV[at])
    sizes[#sizes + 1] = length
    sizes[#sizes + 1] = length > 0 and math.max(redis.call('HGET', bytes, ARGV[at]) or 0, 0) or 0
  end
  local held, held_bytes = 0, 0
  for _, consumer in ipairs(redis.call('ZRANGE', consumers, 0, -1)) do
    local length = redis.call('HLEN', held_by(consumer))
    if length > 0 then
      held, held_bytes = held + length, held_bytes + math.max(redis.call('HGET', bytes, consumer) or 0, 0)
    end
  end
  sizes[#sizes + 1], sizes[#sizes + 2] = held, held_bytes
  return sizes
end

local operations = {}

-- A count, that many pairs of line and entry, and the lines to measure.
function operations.publish()
  for pair = 5, 4 + 2 * ARGV[4], 2 do push('RPUSH', ARGV[pair], ARGV[pair + 1]) end
  return measure(5 + 2 * ARGV[4])
end

function operations.shares()
  return redis.call('HKEYS', shares_in(ARGV[4]))
end

function operations.join()
  stay(ARGV[4], ARGV[5])
  return true
end

function operations.leave()
  settle(ARGV[4], 5)
  dismiss(ARGV[4])
  return true
end

-- Settles, and then takes from each line up to its credit. Gives whether it stopped early, and the entries by line.
-- A consumer that was dismissed gets nothing, so a command that comes late from a dead connection does no harm.
function operations.exchange()
  local consumer, lifetime, number, room = ARGV[4], ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7])
  if not redis.call('ZSCORE', consumers, consumer) then return false end
  local credits, freed = settle(consumer, 8)
  local taken, growth = {}, -freed
  stay(consumer, lifetime)
  for pair = credits, #ARGV, 2 do
    local line, credit, entries = ARGV[pair], tonumber(ARGV[pair + 1]), {}
    while #entries < credit and room > 0 do
      local entry = redis.call('LPOP', prefix .. line)
      if not entry then
        -- Counts go wrong if a list is deleted or evicted, and this puts them right.
        if #entries > 0 then
          redis.call('HDEL', bytes, line)
          redis.call('DEL', shares_in(line))
        end
        break
      end
      count(line, entry, -1)
      growth = growth + #entry
      redis.call('HSET', held_by(consumer), line .. ' ' .. number, entry)
      entries[#entries + 1], number, room = entry, number + 1, room - math.max(#entry, ARGV[7] / 256)
    end
    taken[#taken + 1] = entries
  end
  if growth ~= 0 then redis.call('HINCRBY', bytes, consumer, growth) end
  return { room > 0 and 0 or 1, taken }
end

local reply = operations[operation]()
if should_ring then redis.call('PUBLISH', bell, '') end
return reply
