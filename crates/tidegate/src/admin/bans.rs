use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_core::{micros, units::format_duration};

use super::{Admin, AdminError, Shown, instant, invalid, short_text, spelled, subject::Subject};
use crate::{
    orders::{self, Kind, Order},
    stages::identify::Fault,
    store::records::Name,
};

/// A ban that is in force.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Ban {
    /// Who is banned.
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::BTreeMap<String, String>))]
    pub attributes: Shown,
    /// The limit whose `penalty` this is, and whose requests it covers. A ban by hand covers all.
    pub rule: Option<String>,
    /// When it began, in RFC 3339.
    pub since: String,
    /// When it ends, in RFC 3339.
    pub until: String,
    /// Who made it.
    pub origin: String,
    /// Why, if they said.
    pub reason: Option<String>,
}

impl Ban {
    pub(super) fn of(order: &Order) -> Option<Self> {
        let rule = match &order.kind {
            Kind::Ban => None,
            Kind::Penalty { rule, .. } => Some(rule.clone()),
            _ => return None,
        };
        let Order { subject, origin, reason, .. } = order.clone();
        let (since, until) = (instant(order.since), instant(order.until));
        Some(Self { attributes: Shown::from_iter(subject), rule, since, until, origin, reason })
    }
}

impl Admin {
    /// Refuses every request that has all of the subject's values, for `length` from now.
    /// A second ban on the same subject takes the place of the first.
    ///
    /// # Errors
    /// See [`AdminError`].
    pub async fn ban(
        &self,
        subject: &[(&str, &str)],
        length: Duration,
        reason: Option<&str>,
    ) -> Result<Ban, AdminError> {
        if subject.is_empty() || length.is_zero() {
            return Err(invalid("a ban needs at least one attribute, and a length"));
        }
        let (name, shown) = self.read(subject, |it| self.ban_on(subject, it)).await?;
        let (since, reason) =
            (self.time_of_orders(), short_text("reason", reason)?.map(String::from));
        let until = since + micros(length);
        let order = Order {
            kind: Kind::Ban,
            subject: shown,
            since,
            until,
            kept_until: until,
            origin: self.origin.clone(),
            reason,
        };
        self.place(name, &order).await?;
        self.log(
            "ban",
            format_args!("{} for {}", spelled(&order.subject), format_duration(length)),
        );
        Ok(Ban::of(&order).expect("it is a ban"))
    }

    /// Lifts the ban on exactly this subject, and the penalties of the keys that it names.
    /// Returns those that were in force.
    ///
    /// # Errors
    /// See [`AdminError`].
    pub async fn unban(&self, subject: &[(&str, &str)]) -> Result<Vec<Ban>, AdminError> {
        if subject.is_empty() {
            return Err(invalid("name at least one attribute"));
        }
        // A ban outlives its attribute's place in the policy, and can be lifted as it is listed.
        let listed = |(_, order): &(Name, std::sync::Arc<Order>)| {
            let is_given = |(name, value): &(String, String)| subject.contains(&(name, value));
            order.kind == Kind::Ban
                && order.subject.len() == subject.len()
                && order.subject.iter().all(is_given)
        };
        let names = match self.read(subject, |it| self.bans_on(subject, it)).await {
            Ok(names) => names,
            Err(error) => {
                vec![self.shared.orders.mirror.all().into_iter().find(listed).ok_or(error)?.0]
            }
        };
        let lifted = self.lift(&names).await?;
        for order in &lifted {
            self.log("unban", spelled(&order.subject));
        }
        Ok(lifted.iter().filter_map(Ban::of).collect())
    }

    /// Every ban that is in force, the newest first.
    pub fn bans(&self) -> Vec<Ban> {
        self.in_force(Ban::of)
    }

    /// Removes these orders, forgets their keys' refusals, and returns those that were in force.
    pub(super) async fn lift(&self, names: &[Name]) -> Result<Vec<Order>, AdminError> {
        self.shared.penalties.store().await?;
        names.iter().for_each(|&name| self.shared.penalties.forgive(name, self.now()));
        let lifted = self.shared.orders.change(names, |_, _| None).await?;
        Ok(lifted
            .into_iter()
            .flatten()
            .filter(|order| self.time_of_orders() < order.until)
            .collect())
    }

    pub(super) async fn place(&self, name: Name, order: &Order) -> Result<(), AdminError> {
        if self.shared.orders.mirror.is_full() && self.shared.orders.mirror.get(name).is_none() {
            return Err(AdminError::Conflict(
                "there are a million bans and overrides already".into(),
            ));
        }
        self.shared.orders.change(&[name], |_, _| Some(order.clone())).await?;
        Ok(())
    }

    pub(super) fn in_force<T>(&self, describe: fn(&Order) -> Option<T>) -> Vec<T> {
        let (mut orders, now) = (self.shared.orders.mirror.all(), self.time_of_orders());
        orders.sort_by_key(|(name, order)| (std::cmp::Reverse(order.since), *name));
        orders
            .iter()
            .filter(|(_, order)| now < order.until)
            .filter_map(|(_, order)| describe(order))
            .collect()
    }

    fn ban_on(
        &self,
        given: &[(&str, &str)],
        subject: &Subject<'_>,
    ) -> Result<(Name, Vec<(String, String)>), Fault> {
        let attributes = &self.generation.policy.attributes;
        let mut named: Vec<_> =
            given.iter().filter_map(|(name, _)| attributes.named(name)).collect();
        named.sort_by_key(|attribute| &attribute.name);
        named.dedup_by_key(|attribute| attribute.id);
        let key =
            subject.key_of(&named.iter().map(|attribute| attribute.id).collect::<Vec<_>>())?;
        let scope = orders::ban_scope(named.iter().map(|attribute| &*attribute.name));
        Ok((orders::ban_name(scope, key.key.fingerprint), key.shown))
    }

    fn bans_on(&self, given: &[(&str, &str)], subject: &Subject<'_>) -> Result<Vec<Name>, Fault> {
        let mut names = vec![self.ban_on(given, subject)?.0];
        for rule in self
            .generation
            .policy
            .rules
            .iter()
            .filter(|rule| rule.limit().is_some_and(|it| it.penalty.is_some()))
        {
            let named = subject.key_if_named(rule)?;
            names.extend(named.map(|named| {
                orders::penalty_name(self.generation.state(rule).group, named.key.fingerprint)
            }));
        }
        Ok(names)
    }
}
