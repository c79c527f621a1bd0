use super::{Settings, Value, builder};

builder! {
    /// Conditions that must all hold. An array of them means any.
    Match { path, method, host, ip, door }
}

impl Match {
    /// No conditions yet.
    #[expect(clippy::new_without_default, reason = "an empty match is only a start")]
    pub fn new() -> Self {
        Self(Settings::new())
    }

    /// The attribute has this value, or one of these.
    pub fn is(self, attribute: &str, values: impl Into<Value>) -> Self {
        self.set(attribute, values)
    }
}

builder! {
    /// Where an attribute's value comes from.
    Attribute { lookup, default, lowercase, secret }
}

impl Attribute {
    /// The caller gives it by name.
    pub fn given() -> Self {
        Self(Settings::new())
    }

    /// It arrives in any of these places.
    pub fn from_any(places: impl Into<Value>) -> Self {
        Self::given().set("from", places)
    }
}

builder! {
    /// A limit on a rate, or on a number in progress.
    Limit {
        matching as "match", unless, key, if_missing, cost, mode, on_exceed, refund_on, message,
        max_keys, on_store_error, algorithm, burst, max_wait, warm_up, fair_by, penalty, sync, hold
    }
}

impl Limit {
    /// A limit on the average, such as `"50/s"`.
    pub fn rate(rate: impl Into<Value>) -> Self {
        Self(Settings::new().set("rate", rate))
    }

    /// A limit on how many are in progress.
    pub fn concurrency(slots: impl Into<Value>) -> Self {
        Self(Settings::new().set("concurrency", slots))
    }

    /// Adds an override, after those already added.
    pub fn with(self, exception: Override) -> Self {
        Self(self.0.push("overrides", exception))
    }
}

builder! {
    /// A total for each calendar period.
    Quota {
        matching as "match", unless, key, if_missing, cost, mode, on_exceed, refund_on, message,
        max_keys, on_store_error, timezone, anchor, rollover, max_overage, count_on, hold
    }
}

impl Quota {
    /// `limit` in each `period`, such as `"month"`.
    pub fn new(limit: impl Into<Value>, period: &str) -> Self {
        Self(Settings::new().set("limit", limit).set("period", period))
    }

    /// Adds an override, after those already added.
    pub fn with(self, exception: Override) -> Self {
        Self(self.0.push("overrides", exception))
    }
}

builder! {
    /// The fields of a rule that differ for some requests.
    Override {
        unless, rate, burst, max_wait, warm_up, concurrency, limit, max_overage, rollover, cost,
        mode, on_exceed, on_store_error, refund_on, message
    }
}

impl Override {
    /// For the requests that match.
    pub fn when(requests: impl Into<Value>) -> Self {
        Self(Settings::new().set("match", requests))
    }
}

builder! {
    /// Something of ours that is protected.
    #[derive(Default)]
    Service {
        matching as "match", unless, backends, respond, timeout, capacity, overload, breaker, retry,
        degraded, fallback, idempotency
    }
}

impl Service {
    /// A service for every request, with nothing set.
    pub fn new() -> Self {
        Self::default()
    }
}

builder! {
    /// Something that we call.
    #[derive(Default)]
    Downstream { listen, backends, mode, timeout, capacity, breaker, retry, degraded, fallback }
}

impl Downstream {
    /// A downstream with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a limit.
    pub fn limit(self, name: &str, limit: Limit) -> Self {
        Self(self.0.insert("limits", name, limit))
    }

    /// Adds a quota.
    pub fn quota(self, name: &str, quota: Quota) -> Self {
        Self(self.0.insert("quotas", name, quota))
    }
}

builder! {
    /// A waiting room.
    Room { matching as "match", unless, admit, opens_at, key, per_address, max_waiting, session, claim, ramp, page, message, mode }
}

impl Room {
    /// A room that holds this many, or `"reported"`.
    pub fn capacity(capacity: impl Into<Value>) -> Self {
        Self(Settings::new().set("capacity", capacity))
    }
}
