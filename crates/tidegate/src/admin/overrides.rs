use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, micros, units::Rate};
use tidegate_policy::Rule;

use super::{Admin, AdminError, LARGEST_NUMBER, Shown, instant, invalid, short_text, spelled};
use crate::orders::{self, Kind, Order};

/// What an override puts in place of a rule's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Numbers {
    /// For a rate.
    Rate {
        /// The average.
        rate: Rate,
        /// How many pass at once, if not the algorithm's default.
        burst: Option<u64>,
    },
    /// For a limit on concurrency.
    Concurrency(u64),
    /// For a quota.
    Limit(u64),
}

/// One key's own numbers for one rule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Override {
    /// The rule.
    pub rule: String,
    /// The key.
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::BTreeMap<String, String>))]
    pub attributes: Shown,
    /// The rate, the number in progress or the quota's limit.
    pub value: String,
    /// The rate's burst, if one was set.
    pub burst: Option<u64>,
    /// When it began, in RFC 3339.
    pub since: String,
    /// When it ends, in RFC 3339, if it does.
    pub until: Option<String>,
    /// Who made it.
    pub origin: String,
    /// Why, if they said.
    pub reason: Option<String>,
}

impl Override {
    pub(super) fn of(order: &Order) -> Option<Self> {
        let Order { kind: Kind::Override { rule, numbers }, subject, origin, reason, .. } =
            order.clone()
        else {
            return None;
        };
        let (value, burst) = match numbers {
            orders::Numbers::Rate { burst, .. } => (numbers.rate()?.to_string(), burst),
            orders::Numbers::Count(count) => (count.to_string(), None),
        };
        let (since, until) =
            (instant(order.since), (order.until != Micros::MAX).then(|| instant(order.until)));
        Some(Self {
            rule,
            attributes: Shown::from_iter(subject),
            value,
            burst,
            since,
            until,
            origin,
            reason,
        })
    }
}

impl Admin {
    /// Gives one key of `rule` numbers of its own, for `length` or until they are removed.
    /// They beat the policy's, and what the key has spent stays spent.
    ///
    /// # Errors
    /// See [`AdminError`].
    pub async fn set_override(
        &self,
        rule: &str,
        subject: &[(&str, &str)],
        numbers: Numbers,
        length: Option<Duration>,
        reason: Option<&str>,
    ) -> Result<Override, AdminError> {
        let rule = self.rule(rule)?;
        if length.is_some_and(|length| length.is_zero()) {
            return Err(invalid("an override that lasts no time would change nothing"));
        }
        let (named, (terms, _)) =
            self.read(subject, |it| Ok((it.key(rule)?, it.terms(rule)?))).await?;
        let numbers = stored(rule, numbers)?;
        if let Some(Err(error)) = terms.and_then(|terms| numbers.apply(terms.allowance)) {
            return Err(invalid(error.to_string()));
        }
        let since = self.time_of_orders();
        let until = length.map_or(Micros::MAX, |length| since + micros(length));
        let order = Order {
            kind: Kind::Override { rule: rule.name.to_string(), numbers },
            subject: named.shown,
            since,
            until,
            kept_until: until,
            origin: self.origin.clone(),
            reason: short_text("reason", reason)?.map(String::from),
        };
        self.place(
            orders::override_name(self.generation.state(rule).group, named.key.fingerprint),
            &order,
        )
        .await?;
        let made = Override::of(&order).expect("it is an override");
        self.log(
            "override",
            format_args!("{} {} to {}", rule.name, spelled(&order.subject), made.value),
        );
        Ok(made)
    }

    /// Puts one key of `rule` back on the policy's numbers, and returns the override that it had.
    ///
    /// # Errors
    /// See [`AdminError`].
    pub async fn remove_override(
        &self,
        rule: &str,
        subject: &[(&str, &str)],
    ) -> Result<Option<Override>, AdminError> {
        let rule = self.rule(rule)?;
        let named = self.read(subject, |it| it.key(rule)).await?;
        let removed = self
            .lift(&[orders::override_name(
                self.generation.state(rule).group,
                named.key.fingerprint,
            )])
            .await?;
        for order in &removed {
            self.log("remove_override", format_args!("{} {}", rule.name, spelled(&order.subject)));
        }
        Ok(removed.first().and_then(Override::of))
    }

    /// Every override that is in force, the newest first.
    pub fn overrides(&self) -> Vec<Override> {
        self.in_force(Override::of)
    }
}

fn stored(rule: &Rule, numbers: Numbers) -> Result<orders::Numbers, AdminError> {
    let field = match rule.limit() {
        Some(limit) if limit.algorithm.is_some() => "rate",
        Some(_) => "concurrency",
        None => "limit",
    };
    match (numbers, field) {
        (Numbers::Rate { rate, burst }, "rate") => {
            Ok(orders::Numbers::Rate { count: rate.count(), period: rate.period_micros(), burst })
        }
        (Numbers::Concurrency(count), "concurrency") | (Numbers::Limit(count), "limit") => {
            let too_large = || invalid(format!("the {field} may have up to 15 digits"));
            (count <= LARGEST_NUMBER).then_some(orders::Numbers::Count(count)).ok_or_else(too_large)
        }
        _ => Err(invalid(format!("`{}` takes a {field}", rule.name))),
    }
}
