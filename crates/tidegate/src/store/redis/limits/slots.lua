-- Slots: a sorted set of holders, each scored by when it lapses. One more member, scored -1, holds
-- their sum, when the last of them lapses, and the first waiter of each instance that has any.
shapes[4] = function()
  local WAITER_LAPSES = 500000

  local function holder(t) return pack('<Bdd', 1, t.holder, t.cost) end

  -- What is held, and wanted by those who came before.
  local function taken(s, t)
    local sum = s.used
    for id, waiter in pairs(s.waiters) do
      if id ~= t.waiter and (t.waiter == 0 or waiter.since < t.since) then sum = sum + waiter.cost end
    end
    return sum
  end

  return {
    terms = function(t, text, at) t.count, t.holder, t.lease, t.waiter, t.since = read('<ddddd', text, at) end,

    load = function(key)
      local members = call('ZRANGEBYSCORE', key, '-inf', digits(now))
      local s = { used = 0, ends = 0, waiters = {}, key = key, summary = members[1], is_new = #members == 0 }
      if s.is_new then return s end
      s.used, s.ends = read('<dd', s.summary, 2)
      for at = 18, #s.summary, 32 do
        local id, since, cost, lapses = read('<dddd', s.summary, at)
        if lapses > now then s.waiters[id] = { since = since, cost = cost, lapses = lapses } end
      end
      for index = 2, #members do s.used = s.used - read('<d', members[index], 10) end
      if #members > 1 then
        call('ZREMRANGEBYSCORE', key, '0', digits(now))
        s.is_changed = true
      end
      return s
    end,

    earliest = function(s, t)
      if taken(s, t) + t.cost <= t.count then return now end
      if t.waiter > 0 then
        s.waiters[t.waiter] = { since = t.since, cost = t.cost, lapses = now + WAITER_LAPSES }
        s.ends, s.is_changed = max(s.ends, now + WAITER_LAPSES), true
      end
      return 2 * MOST
    end,

    -- Also renews a slot, or puts back one that the server has lost.
    charge = function(s, t)
      s.used = s.used + t.cost * call('ZADD', s.key, digits(now + t.lease), holder(t))
      s.ends, s.waiters[t.waiter] = max(s.ends, now + t.lease), nil
      return 0
    end,

    refund = function(s, t)
      -- A key in a slot that is being moved cannot be touched again once it is empty.
      if not s.summary then
        s.summary = ''
        call('ZADD', s.key, '-1', s.summary)
      end
      s.used = s.used - t.cost * call('ZREM', s.key, holder(t))
      s.waiters[t.holder], s.waiters[t.waiter] = nil, nil
    end,

    rests = function(s) return s.ends end,
    words = function(s, t) return pack('<d', taken(s, t)) end,

    save = function(key, s)
      local summary = pack('<Bdd', 0, s.used, s.ends)
      for id, waiter in pairs(s.waiters) do
        summary = summary .. pack('<dddd', id, waiter.since, waiter.cost, waiter.lapses)
      end
      if summary ~= s.summary then
        call('ZADD', key, '-1', summary)
        if s.summary then call('ZREM', key, s.summary) end
      end
      call('PEXPIRE', key, lifetime(s.ends))
    end,
  }
end

