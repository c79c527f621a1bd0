//! What `tidegate check` finds in a policy that loads: how much it can admit against how much is
//! safe, rules that do nothing, and ways around the rest.
//!
//! Every bound errs on the high side. Where it cannot be shown that a rule holds a request back,
//! the rule is taken not to.

mod ceiling;
mod cover;
mod dead;
mod degraded;
mod delay;
mod finding;
mod forgery;
mod index;
mod load;
mod openapi;
mod region;
mod target;
mod threshold;
mod values;
mod waiters;

pub use finding::{Finding, Severity};
use index::Index;
pub use load::{Load, PerKey, Share, Verdict, WorstCase};
pub use openapi::Endpoint;
use serde::Serialize;
use target::Target;
pub use threshold::Threshold;
use tidegate_policy::{Mode, Policy};

/// Everything that is found in one policy.
#[derive(Debug, Default, Serialize)]
pub struct Review {
    /// For each service and downstream, what can reach it.
    pub loads: Vec<Load>,
    /// The writing endpoints of the API description, if one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoints: Option<Vec<Endpoint>>,
    /// What should be changed, gravest first.
    pub findings: Vec<Finding>,
}

impl Review {
    /// Reviews `policy`.
    pub fn of(policy: &Policy) -> Self {
        let mut review = Self::default();
        let findings = &mut review.findings;
        let services = Index::of(policy.services.iter().map(|service| &service.matcher));
        for target in Target::all(policy, &services) {
            review.loads.push(load::assess(&target, findings));
            degraded::find(&target, findings);
            forgery::find_keys(&target, findings);
            findings.extend(dead::service(&target));
        }
        forgery::find_exemptions(policy, findings);
        dead::find_rules(policy, &services, findings);
        values::find(policy, findings);
        if policy.mode == Mode::Shadow {
            findings.push(Finding::warning(
                "shadow_mode",
                "mode",
                "the limits only count; the figures here hold once they are enforced",
                "set `mode: enforce` when the would-be refusals look right",
            ));
        }
        review.sort();
        review
    }

    /// Adds the writing endpoints of an OpenAPI or Swagger document, and the limits that cover them.
    ///
    /// # Errors
    /// The document is not such a description. The message says why.
    pub fn add_endpoints(
        &mut self,
        policy: &Policy,
        openapi: &serde_json::Value,
    ) -> Result<(), String> {
        self.endpoints = Some(openapi::endpoints(policy, openapi, &mut self.findings)?);
        self.sort();
        Ok(())
    }

    /// How many findings are of this severity.
    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }

    fn sort(&mut self) {
        self.findings.sort_by_key(|finding| finding.severity);
    }
}
