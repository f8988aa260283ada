-- Every change of a run's state. Each call is atomic, and harmless if a lost connection makes the client repeat it.
--
--   run:ID      hash    the run, metadata             due            zset  when the clock next looks at each run
--   steps:ID    hash    its checkpoints               line:KEY       list  runs that share a key; the first is live
--   event:NAME  stream  the newest events             group:NAME     set   live children of a run, or a named group
--   waiters:X   set     runs asleep on X              owned:OWNER    set   runs leased to a process
--   runs, runs:FIELD:VALUE  zsets for listing         finished, once zsets by age
--   clock       hash    the latest time seen          finished-bytes number, the size of all finished runs

local call = redis.call
local time = call('TIME')
local now = time[1] + time[2] / 1e6
local EVENTS_KEPT, EVENT_SECONDS, ONCE_KEPT = 1000, 30 * 86400, 10000
local MIN_SET_BACK, MIN_RESET = 2, 3 * 3600  -- seconds. As in cron, a step of three hours makes the old time void
local RESULT_SECONDS = 30  -- for which a result of any size stays, so that whoever waits for it can read it
local ENDED = {completed = true, failed = true, cancelled = true, superseded = true}
local wake_clock = false

local function get(id, ...) return unpack(call('HMGET', 'run:' .. id, ...)) end
local function set(id, ...) call('HSET', 'run:' .. id, ...) end

local function move(id, status)
  local old, created = get(id, 'status', 'created')
  if old then call('ZREM', 'runs:status:' .. old, id) end
  call('ZADD', 'runs:status:' .. status, created, id)
  set(id, 'status', status)
end

local function look_at(id, when)
  call('ZADD', 'due', when, id)
  wake_clock = true
end

local function each_index(id, action)
  local kind, conversation, subject, cause = get(id, 'kind', 'conversation', 'subject', 'cause')
  action('runs')
  action('runs:kind:' .. kind)
  if conversation then action('runs:conversation:' .. conversation) end
  if subject then action('runs:subject:' .. subject) end
  if cause then action('runs:cause:' .. cause) end
end

local function join_groups(id, command)
  local parent, group = get(id, 'parent', 'group')
  if parent then call(command, 'group:' .. parent, id) end
  if group then call(command, 'group:' .. group, id) end
end

-- Give up the lease, the timer and whatever the run was waiting for.
local function detach(id)
  local owner, awaits = get(id, 'owner', 'awaits')
  if owner then call('SREM', 'owned:' .. owner, id) end
  for _, name in ipairs(cjson.decode(awaits or '[]')) do call('SREM', 'waiters:' .. name, id) end
  call('HDEL', 'run:' .. id, 'owner', 'fence', 'awaits', 'nudged', 'lease', 'overdue')
  call('ZREM', 'due', id)
end

-- A lease has two halves. After the first the holder is asked to renew, and after the second it loses the run.
local function extend(id, lease)
  call('HDEL', 'run:' .. id, 'overdue')
  call('ZADD', 'due', now + lease / 2, id)
end

local function count_size(id)
  local size = 0
  for _, key in ipairs({'run:' .. id, 'steps:' .. id}) do
    for _, field in ipairs(call('HKEYS', key)) do size = size + #field + call('HSTRLEN', key, field) end
  end
  set(id, 'size', size)
  call('INCRBY', 'finished-bytes', size)
end

local function uncount_size(id)
  local size = get(id, 'size')
  if size and call('DECRBY', 'finished-bytes', size) <= 0 then call('DEL', 'finished-bytes') end
  call('HDEL', 'run:' .. id, 'size')
end

local function enqueue(id)
  detach(id)
  move(id, 'queued')
  local key, lined = get(id, 'key', 'lined')
  if key and not lined then
    call('RPUSH', 'line:' .. key, id)
    set(id, 'lined', 1)
  end
  if not key or call('LINDEX', 'line:' .. key, 0) == id then look_at(id, now) end
end

local function wake(name)
  for _, id in ipairs(call('SMEMBERS', 'waiters:' .. name)) do enqueue(id) end
end

local function spawn(fields, input)
  local id, at = fields.id, tonumber(fields.at)
  if call('EXISTS', 'run:' .. id) == 1 then return end
  for name, value in pairs(fields) do set(id, name, value) end
  set(id, 'input', input, 'created', now, 'since', call('GET', 'events') or 0)
  each_index(id, function(index) call('ZADD', index, now, id) end)
  join_groups(id, 'SADD')
  if at and at > now then
    move(id, 'waiting')
    if not fields.is_date then set(id, 'deadline', fields.at, 'wait_began', now) end
    look_at(id, at)
  else
    enqueue(id)
  end
end

local function emit(name, data, cause, depth)
  local number = call('INCR', 'events')
  call('XADD', 'event:' .. name, 'MAXLEN', '~', EVENTS_KEPT, number .. '-0', 'data', data)
  call('EXPIRE', 'event:' .. name, EVENT_SECONDS)
  wake('event:' .. name)
  for _, stored in ipairs(call('HVALS', 'subscribers:' .. name)) do
    local fields = cjson.decode(stored)
    fields.id = fields.id .. '-' .. number
    fields.depth = fields.depth + depth
    if cause ~= '' then fields.cause = cause end
    local input = '{"event":' .. cjson.encode(name) .. ',"data":' .. data .. ',"input":' .. fields.input .. '}'
    spawn(fields, input)
  end
end

local function leave_line(id, key)
  local was_first = call('LINDEX', 'line:' .. key, 0) == id
  call('LREM', 'line:' .. key, 1, id)
  call('HDEL', 'run:' .. id, 'lined')
  local following = call('LINDEX', 'line:' .. key, 0)
  if was_first and following and get(following, 'status') == 'queued' then look_at(following, now) end
end

local function finish(id, status, field, value)
  local key, kind, conversation, subject, quiet, depth =
    get(id, 'key', 'kind', 'conversation', 'subject', 'quiet', 'depth')
  detach(id)
  move(id, status)
  call('HDEL', 'run:' .. id, 'error', 'acting', 'stale')
  set(id, 'finished', now, field, value)
  call('ZADD', 'finished', now, id)
  count_size(id)
  join_groups(id, 'SREM')
  if key then leave_line(id, key) end
  wake('run:' .. id)
  if status == 'failed' or (status == 'completed' and not quiet) then
    local data = {run = id, kind = kind, conversation = conversation or nil, subject = subject or nil}
    if status == 'failed' then data.error = value end
    emit('run.' .. status, cjson.encode(data), id, depth)
  end
end

local function interrupt(id, status)
  local was = get(id, 'status')
  if not was or ENDED[was] then return end
  finish(id, status, 'result', 'null')
  if was == 'running' then call('PUBLISH', 'interrupts', id) end
end

local function cancel(id)
  interrupt(id, 'cancelled')
  for _, child in ipairs(call('SMEMBERS', 'group:' .. id)) do cancel(child) end
end

local function recover(id)
  call('HINCRBY', 'run:' .. id, 'recoveries', 1)
  call('HINCRBY', 'run:' .. id, 'crashes', 1)
  enqueue(id)
end

-- Only time in which the clock was watching counts against a lease. After a suspend every lease looks as if it had
-- ended, though its holder has had no chance to renew it.
local function check_lease(id)
  local lease, overdue = get(id, 'lease', 'overdue')
  local was_watching = lease and now - call('ZSCORE', 'due', id) < math.max(lease / 2, 1)
  if not lease or (overdue and was_watching) then return recover(id) end
  set(id, 'overdue', 1)
  call('ZADD', 'due', now + lease / 2, id)
  call('PUBLISH', 'interrupts', id)
end

-- Gives each member of a sorted set that is dated in the future a time just before now, in the same order.
local function backdate(key, each)
  local members = call('ZRANGEBYSCORE', key, '(' .. string.format('%.6f', now), '+inf')
  for place, member in ipairs(members) do
    local at = now - (#members - place + 1) / 1e5
    call('ZADD', key, at, member)
    if each then each(member, at) end
  end
end

local function move_deadline(id, deadline, at)
  set(id, 'moved', cjson.encode({deadline, string.format('%.6f', at)}), 'wait_began', now)
end

-- The clock went back by `seconds`. Work that was timed by the wrong clock must not wait for it to catch up.
local function set_back(seconds)
  backdate('once')
  backdate('finished', function(id, at) set(id, 'finished', at) end)
  backdate('runs', function(id, at)
    -- A run that was hours overdue when it was created had been planned by the true clock, just before it jumped.
    local created, planned = get(id, 'created', 'at')
    if seconds >= MIN_RESET and tonumber(planned or created) > created - MIN_RESET then set(id, 'misdated', 1) end
    set(id, 'created', at)
    each_index(id, function(index) call('ZADD', index, at, id) end)
    call('ZADD', 'runs:status:' .. get(id, 'status'), at, id)
  end)
  for _, id in ipairs(call('ZRANGE', 'due', 0, -1)) do
    local status, lease, deadline, began = get(id, 'status', 'lease', 'deadline', 'wait_began')
    -- A run that is awake may hold a deadline from the wrong clock, which shows only when it next waits.
    if status ~= 'waiting' then set(id, 'ahead', seconds) end
    if status == 'running' then
      extend(id, lease or 0)
    elseif status == 'queued' then
      look_at(id, now)
    elseif began and tonumber(began) > now then
      local at = call('ZSCORE', 'due', id) - seconds
      move_deadline(id, deadline, at)
      look_at(id, at)
    end
  end
  local id = 'clock-' .. call('HINCRBY', 'clock', 'corrections', 1)
  spawn({id = id, kind = 'clock', queue = 'gateway', version = 1, depth = 0, quiet = 'True'}, tostring(seconds))
end

local function watch_clock()
  local seen = tonumber(call('HGET', 'clock', 'seen')) or 0
  if seen - now > MIN_SET_BACK then set_back(seen - now) end
  if seen - now > MIN_SET_BACK or now - seen > 1 then call('HSET', 'clock', 'seen', now) end
end

-- The operations of a batch. Anything else in one is a plain Redis command.
local operations = {emit = emit, cancel = cancel}

function operations.require() end -- checked by `is_met`, before anything is applied

function operations.increment(key, amounts)
  for field, amount in pairs(cjson.decode(amounts)) do
    call(amount:match('^%-?%d+$') and 'HINCRBY' or 'HINCRBYFLOAT', key, field, amount)
  end
end

function operations.spawn(fields, input) spawn(cjson.decode(fields), input) end

-- A run in the middle of an effect is ended only once the outcome is stored.
function operations.supersede(key, kind)
  for _, id in ipairs(call('LRANGE', 'line:' .. key, 0, -1)) do
    local its_kind, status, acting = get(id, 'kind', 'status', 'acting')
    if its_kind == kind then
      if acting and status == 'running' then set(id, 'stale', 1) else interrupt(id, 'superseded') end
    end
  end
end

function operations.give_way(id) interrupt(id, 'superseded') end

function operations.hold(id)
  local status = get(id, 'status')
  if not status or ENDED[status] then return end
  detach(id)
  move(id, 'held')
end

function operations.leave_line(id)
  local key = get(id, 'key')
  if key then leave_line(id, key) end
end

function operations.leave_group(id)
  local group = get(id, 'group')
  if group then call('SREM', 'group:' .. group, id) end
end

function operations.set_metadata(id, name, value)
  if not get(id, 'status') then return end
  if value then set(id, name, value) else call('HDEL', 'run:' .. id, name) end
end

function operations.retry(id)
  local status = get(id, 'status')
  if status ~= 'failed' and status ~= 'cancelled' and status ~= 'held' then return end
  call('HDEL', 'run:' .. id, 'finished', 'error', 'result', 'failures', 'crashes')
  call('ZREM', 'finished', id)
  uncount_size(id)
  join_groups(id, 'SADD')
  enqueue(id)
end

-- ARGV from `at` on is a batch: each operation is its length, then its name and arguments.
local function apply(at)
  while at <= #ARGV do
    local last = at + ARGV[at]
    local operation = operations[ARGV[at + 1]]
    if operation then operation(unpack(ARGV, at + 2, last)) else call(unpack(ARGV, at + 1, last)) end
    at = last + 1
  end
end

local function is_met(at)
  while at <= #ARGV do
    local last = at + ARGV[at]
    if ARGV[at + 1] == 'require' and call(unpack(ARGV, at + 2, last)) ~= 1 then return false end
    at = last + 1
  end
  return true
end

-- After a slash, a fence may say how many steps its holder has stored. Redis confirms a write that a full disk keeps
-- out of its log, so after a restart there may be fewer. The run then goes back to the last one that is there.
local function holds(id, fence)
  local token, steps = fence:match('^([^/]*)/?(%d*)$')
  if get(id, 'fence') ~= token then return false end
  if call('HLEN', 'steps:' .. id) >= (tonumber(steps) or 0) then return true end
  recover(id)
  return false
end

local api = {}

-- Applies a batch unless its key was seen or, inside a run, the lease is gone.
function api.batch(attempt, once, id, fence)
  if call('EXISTS', 'attempt:' .. attempt) == 1 then return 1 end
  if id ~= '' and not holds(id, fence) then return 0 end
  if not is_met(6) then return -1 end
  if once ~= '' then
    if call('ZADD', 'once', 'NX', now, once) == 0 then return 0 end
    call('ZREMRANGEBYRANK', 'once', 0, -ONCE_KEPT - 1)
  end
  call('SET', 'attempt:' .. attempt, 1, 'EX', 60)
  apply(6)
  return 1
end

function api.claim(id, fence, owner, lease)
  if not holds(id, fence) then
    if get(id, 'status') ~= 'queued' or not call('ZSCORE', 'due', id) then return false end
    if get(id, 'stale') then return interrupt(id, 'superseded') end
    move(id, 'running')
    set(id, 'fence', fence, 'owner', owner, 'lease', lease)
    call('SADD', 'owned:' .. owner, id)
    extend(id, lease)
  end
  return {call('HGETALL', 'run:' .. id), call('HGETALL', 'steps:' .. id), call('GET', 'events') or '0', tostring(now)}
end

function api.renew(id, fence, lease)
  if not holds(id, fence) then return 0 end
  extend(id, lease)
  return 1
end

function api.intend(id, fence, step, record)
  if not holds(id, fence) then return 0 end
  call('HSET', 'steps:' .. id, step, record)
  set(id, 'acting', step)
  return 1
end

function api.commit(id, fence, step, record)
  if not holds(id, fence) then return 0 end
  if call('HGET', 'steps:' .. id, step) == record then return 1 end
  call('HSET', 'steps:' .. id, step, record)
  call('HDEL', 'run:' .. id, 'acting', 'failures', 'crashes')
  if (tonumber(record:match('^{"at":([%d.]+)')) or 0) < now + MIN_SET_BACK then call('HDEL', 'run:' .. id, 'ahead') end
  apply(6)
  if get(id, 'stale') then interrupt(id, 'superseded') end
  return holds(id, fence) and 1 or 0
end

-- Returns when the run is to wake, which is sooner if the deadline came from a clock that was ahead.
local function note_deadline(id, deadline)
  local earlier, began, ahead = get(id, 'deadline', 'wait_began', 'ahead')
  local is_new = deadline ~= earlier
  if is_new then set(id, 'deadline', deadline, 'wait_began', now) end
  if ahead and (is_new or tonumber(began) > now) and tonumber(deadline) > now + ahead / 2 then
    move_deadline(id, deadline, deadline - ahead)
  end
  call('HDEL', 'run:' .. id, 'ahead')
  local moved = cjson.decode(get(id, 'moved') or '[]')
  return moved[1] == deadline and moved[2] or deadline
end

-- `awaits` maps each event to the last number seen of it, and each run to 0.
function api.suspend(id, fence, deadline, awaits, reason, counted, is_date)
  if not holds(id, fence) then return 0 end
  detach(id)
  move(id, 'waiting')
  set(id, 'error', reason)
  if counted == '1' then
    call('HINCRBY', 'run:' .. id, 'attempts', 1)
    call('HINCRBY', 'run:' .. id, 'failures', 1)
  end
  local names, happened = {}, false
  for name, seen in pairs(cjson.decode(awaits)) do
    table.insert(names, name)
    call('SADD', 'waiters:' .. name, id)
    if name:sub(1, 4) == 'run:' then
      local status = call('HGET', name, 'status')
      happened = happened or not status or ENDED[status]
    else
      happened = happened or #call('XRANGE', name, seen .. '-1', '+', 'COUNT', 1) > 0
    end
  end
  if #names > 0 then set(id, 'awaits', cjson.encode(names)) end
  if is_date == '1' then
    call('HDEL', 'run:' .. id, 'deadline', 'wait_began', 'ahead')  -- so that no correction of the clock moves it
  elseif deadline ~= '' then
    deadline = note_deadline(id, deadline)
  end
  if happened then enqueue(id) elseif deadline ~= '' then look_at(id, deadline) end
  return 1
end

function api.finish(id, fence, status, value)
  if not holds(id, fence) then return 0 end
  finish(id, status, status == 'failed' and 'error' or 'result', value)
  apply(6)
  return 1
end

-- So that the effect in flight is not reported as cut off by a crash.
local function mark_stopped(id)
  local step = call('HGET', 'run:' .. id, 'acting')
  local intent = step and call('HGET', 'steps:' .. id, step)
  if intent then call('HSET', 'steps:' .. id, step, intent:sub(1, -2) .. ',"stopped":true}') end
end

function api.release(owner, crashed)
  for _, id in ipairs(call('SMEMBERS', 'owned:' .. owner)) do
    if crashed == '1' then
      recover(id)
    else
      mark_stopped(id)
      enqueue(id)
    end
  end
  return 1
end

-- Returns the seconds until the next look, then the id and queue of each run to dispatch.
function api.tick(redispatch)
  local reply = {'60'}
  for _, id in ipairs(call('ZRANGEBYSCORE', 'due', '-inf', now, 'LIMIT', 0, 200)) do
    local status = get(id, 'status')
    if status == 'running' then check_lease(id) elseif status == 'waiting' then enqueue(id) end
    if get(id, 'status') ~= 'running' and call('ZSCORE', 'due', id) then
      local queue, nudged = get(id, 'queue', 'nudged')
      -- While the broker has a backlog, the first dispatch is probably still in it.
      if not nudged or call('LLEN', queue) == 0 then
        table.insert(reply, id)
        table.insert(reply, queue)
      end
      call('ZADD', 'due', now + redispatch * math.min(call('HINCRBY', 'run:' .. id, 'nudged', 1), 5), id)
    end
  end
  local first = call('ZRANGE', 'due', 0, 0, 'WITHSCORES')[2]
  if first then reply[1] = tostring(first - now) end
  wake_clock = false
  return reply
end

-- Those of the ids that an index holds. They are asked for one by one, since Redis 6.0 has no other way.
local function held_by(index, ids)
  local kept = {}
  for _, id in ipairs(ids) do
    if call('ZSCORE', index, id) then table.insert(kept, id) end
  end
  return kept
end

-- The newest ids that are in every index from ARGV[4] on. Only the first index is walked.
function api.list(latest, count, smallest)
  local found, start = {}, call('ZCOUNT', smallest, '(' .. latest, '+inf')
  for first = start, call('ZCARD', smallest) - 1, 500 do
    local ids = call('ZREVRANGE', smallest, first, first + 499)
    for other = 5, #ARGV do ids = held_by(ARGV[other], ids) end
    for _, id in ipairs(ids) do
      if #found == tonumber(count) then return found end
      table.insert(found, id)
    end
  end
  return found
end

-- Forgets finished runs that are too old, too many or too large together. Returns how many it looked at.
function api.sweep(seconds, most, max_bytes)
  local count = math.max(call('ZCOUNT', 'finished', '-inf', now - seconds), call('ZCARD', 'finished') - most)
  local settled = call('ZCOUNT', 'finished', '-inf', now - RESULT_SECONDS)
  local oldest = call('ZRANGE', 'finished', 0, 99)
  for place, id in ipairs(oldest) do
    local too_large = tonumber(call('GET', 'finished-bytes') or 0) > tonumber(max_bytes)
    if place > count and not (too_large and place <= settled) then return place - 1 end
    local parent, status = get(id, 'parent', 'status')
    local parent_status = parent and get(parent, 'status')
    if parent_status and not ENDED[parent_status] then
      call('ZADD', 'finished', now, id)
    else
      each_index(id, function(index) call('ZREM', index, id) end)
      call('ZREM', 'runs:status:' .. status, id)
      call('ZREM', 'finished', id)
      uncount_size(id)
      call('DEL', 'run:' .. id, 'steps:' .. id)
    end
  end
  return #oldest
end

if ARGV[1] ~= 'list' then watch_clock() end
local reply = api[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, 8)))
if wake_clock then call('PUBLISH', 'clock', '') end
return reply
