use std::path::PathBuf;

use crate::{
    ApiListener, Attributes, ClientIp, Cors, Downstream, Envoy, Jwt, Listener, Matcher, Mode,
    RespListener, Room, Rule, RuleId, RuleSet, Service, Store, Unavailable, Values,
};

/// A checked and indexed policy, with every default filled in.
///
/// Its parts are for Tidegate's own crates; an application makes one and hands it to an engine.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Policy {
    /// The rollback switch: [`Mode::Enforce`] or [`Mode::Shadow`].
    #[doc(hidden)]
    pub mode: Mode,
    /// Where what must last is kept.
    #[doc(hidden)]
    pub store: Store,
    /// Worker threads; `None` is one for each core.
    #[doc(hidden)]
    pub threads: Option<usize>,
    /// The reverse proxy's port.
    #[doc(hidden)]
    pub gateway: Option<Listener>,
    /// The port for decisions over HTTP and gRPC.
    #[doc(hidden)]
    pub api: Option<ApiListener>,
    /// The port for decisions over the Redis protocol.
    #[doc(hidden)]
    pub resp: Option<RespListener>,
    /// The port for the dashboard, the metrics and the admin API.
    #[doc(hidden)]
    pub admin: Option<Listener>,
    /// How the client's address is found.
    #[doc(hidden)]
    pub client_ip: ClientIp,
    /// Which pages may read a refusal, and how often they may ask first.
    #[doc(hidden)]
    pub cors: Cors,
    /// The most bytes of a body that are read to find `json.*` or `form.*`.
    #[doc(hidden)]
    pub max_body: usize,
    /// Every attribute that the policy declares or uses.
    #[doc(hidden)]
    pub attributes: Attributes,
    /// How tokens are verified.
    #[doc(hidden)]
    pub jwt: Option<Jwt>,
    /// The requests that the top-level limits skip. An odd spelling of a path never matches.
    #[doc(hidden)]
    pub exempt: Matcher,
    /// The limits and quotas of every section, indexed by [`RuleId`].
    #[doc(hidden)]
    pub rules: Vec<Rule>,
    /// The top-level limits, then the top-level quotas.
    #[doc(hidden)]
    pub rule_set: RuleSet,
    /// What is protected, in the order in which they are tried.
    #[doc(hidden)]
    pub services: Vec<Service>,
    /// What is called.
    #[doc(hidden)]
    pub downstreams: Vec<Downstream>,
    /// The waiting rooms.
    #[doc(hidden)]
    pub rooms: Vec<Room>,
    /// The policy's own file, if it has one, then each file that it names.
    #[doc(hidden)]
    pub files: Vec<PathBuf>,
}

#[doc(hidden)]
impl Policy {
    /// The rule that `id` stands for.
    #[inline]
    pub fn rule(&self, id: RuleId) -> &Rule {
        &self.rules[id.index()]
    }

    /// The rule of this name, in whichever section.
    pub fn rule_named(&self, name: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| &*rule.name == name)
    }

    /// Lets no request meet the top-level rules that `keep` does not want. They keep their ids.
    pub fn retain_rules(&mut self, keep: impl Fn(&Rule) -> bool) {
        let kept = self.rule_set.ids().iter().map(|id| self.rule(*id)).filter(|rule| keep(rule));
        let matchers: Vec<_> = kept.map(|rule| (rule.id, &rule.matcher)).collect();
        self.rule_set = RuleSet::new(&matchers, &self.attributes);
    }

    /// The settings of Envoy's rate-limit service, if it is on.
    pub fn envoy(&self) -> Option<&Envoy> {
        self.api.as_ref()?.envoy.as_ref()
    }

    /// The index of the first service that fits the request.
    ///
    /// # Errors
    /// A value that decides the choice is unavailable.
    #[inline]
    pub fn service_for(&self, values: &impl Values) -> Result<Option<usize>, Unavailable> {
        for (index, service) in self.services.iter().enumerate() {
            if service.matcher.matches(values)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// The index of the downstream of this name.
    pub fn downstream_named(&self, name: &str) -> Option<usize> {
        self.downstreams.iter().position(|downstream| &*downstream.name == name)
    }
}
