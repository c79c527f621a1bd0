use tidegate_policy::{Fields, Mode, OnExceed, Policy, Rule, RuleSet, Service, Upstream};

use super::{index::Index, region::Region, waiters::Waiters};

/// A service or a downstream, with the requests that can reach it and the rules in their way.
pub(super) struct Target<'p> {
    pub policy: &'p Policy,
    /// `services.shop`, `downstreams.pay`, or `limits` for a policy without services.
    pub place: String,
    pub service: Option<&'p Service>,
    pub upstream: Option<&'p Upstream>,
    pub regions: Vec<Region<'p>>,
    /// Services that take their requests first.
    earlier: &'p [Service],
    /// Over all the policy's services.
    services: &'p Index<'p>,
    rules: Vec<&'p Rule>,
    /// The rules of its section that can make a request wait.
    pub waiters: Waiters<'p>,
    /// Those of its degraded path.
    pub degraded_waiters: Waiters<'p>,
    /// Whether it [takes the excess](Self::takes_excess_of) of any of its rules.
    pub takes_any_excess: bool,
}

impl<'p> Target<'p> {
    pub fn all(policy: &'p Policy, services: &'p Index<'p>) -> impl Iterator<Item = Self> {
        let top = move || Self {
            policy,
            place: "limits".to_owned(),
            service: None,
            upstream: None,
            regions: vec![Region::default()],
            earlier: &[],
            services,
            rules: Vec::new(),
            waiters: Waiters::default(),
            degraded_waiters: Waiters::default(),
            takes_any_excess: false,
        };
        let services = policy.services.iter().enumerate().map(move |(index, service)| {
            let (place, upstream) = (format!("services.{}", service.name), Some(&service.upstream));
            let earlier = &policy.services[..index];
            let target = Self { place, service: Some(service), upstream, earlier, ..top() };
            let mut regions = Region::default().matching(&service.matcher);
            regions.retain(|region| !target.goes_to_an_earlier_service(region));
            Self { regions, ..target }.behind(&policy.rule_set)
        });
        let downstreams = policy.downstreams.iter().map(move |downstream| {
            let place = format!("downstreams.{}", downstream.name);
            Self { place, upstream: Some(&downstream.upstream), ..top() }
                .behind(&downstream.rule_set)
        });
        let unserved = (policy.services.is_empty() && !policy.rule_set.is_empty())
            .then(|| top().behind(&policy.rule_set));
        unserved.into_iter().chain(services).chain(downstreams)
    }

    fn behind(self, rule_set: &RuleSet) -> Self {
        let all = rule_set.ids().iter().map(|id| self.policy.rule(*id));
        let rules: Vec<_> = all.clone().filter(|rule| !self.meeting(rule).is_empty()).collect();
        Self {
            waiters: Waiters::among(self.policy, all),
            degraded_waiters: Waiters::among(self.policy, self.degraded_rules()),
            takes_any_excess: rules.iter().any(|rule| self.takes_excess_of(rule)),
            rules,
            ..self
        }
    }

    pub fn is_downstream(&self) -> bool {
        self.service.is_none() && self.upstream.is_some()
    }

    /// Whether overload protection stands behind the limits.
    pub fn sheds(&self) -> bool {
        self.service.and_then(|it| it.overload.as_ref()).is_some_and(|it| it.mode == Mode::Enforce)
    }

    pub fn instances(&self) -> u64 {
        self.upstream.map_or(1, |upstream| upstream.capacity.instances)
    }

    /// The rules that some of its requests meet.
    pub fn rules(&self) -> impl Iterator<Item = &'p Rule> {
        self.rules.iter().copied()
    }

    /// Its requests that meet `rule`.
    pub fn meeting(&self, rule: &'p Rule) -> Vec<Region<'p>> {
        let parts = self.regions.iter().flat_map(|region| region.matching(&rule.matcher));
        parts.filter(|part| !self.is_spared(part)).collect()
    }

    /// The limits of its degraded path.
    pub fn degraded_rules(&self) -> impl Iterator<Item = &'p Rule> + use<'p> {
        let (policy, degraded) = (self.policy, self.upstream.and_then(|it| it.degraded.as_ref()));
        degraded.into_iter().flat_map(|it| it.rule_set.ids()).map(|id| policy.rule(*id))
    }

    /// Whether what `rule` turns away still reaches the usual backends, by the degraded path.
    pub fn takes_excess_of(&self, rule: &Rule) -> bool {
        let degraded = self.upstream.and_then(|upstream| upstream.degraded.as_ref());
        let goes_elsewhere =
            degraded.is_some_and(|it| !it.backends.is_empty() || it.respond.is_some());
        degrades(rule) && !goes_elsewhere
    }

    /// Whether these requests go to another service, or are exempt on purpose.
    pub fn is_spared(&self, region: &Region<'p>) -> bool {
        let exempt = self.policy.exempt.any_of().unwrap_or_default();
        !self.is_downstream() && region.is_within_any(exempt)
            || self.service.is_some_and(|service| region.is_within_any(service.matcher.unless()))
            || self.goes_to_an_earlier_service(region)
    }

    fn goes_to_an_earlier_service(&self, region: &Region<'p>) -> bool {
        let places = self.services.around(region);
        let mut earlier = places.iter().map_while(|place| self.earlier.get(*place));
        earlier.any(|service| region.is_taken_by(&service.matcher))
    }
}

pub(super) fn degrades(rule: &Rule) -> bool {
    rule.all_fields().any(|fields| fields.on_exceed == Some(OnExceed::Degrade))
}

/// Whether these fields leave any key in shadow.
pub(super) fn is_shadowed(fields: &Fields) -> bool {
    match fields.mode.unwrap_or_default() {
        Mode::Enforce => false,
        Mode::Shadow => true,
        Mode::Share(share) => share.fraction() < 1.0,
    }
}
