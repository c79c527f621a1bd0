use serde::{Deserialize, Serialize};
use tidegate_core::Micros;
use tidegate_policy::Mode;

use super::{Admin, AdminError, instant, invalid};
use crate::orders::{Kind, Order, SWITCH};

/// The position of the rollback switch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Switch {
    /// What is in force: `enforce` or `shadow`.
    pub mode: String,
    /// What the policy file says.
    pub file: String,
    /// When an operator overrode the file, in RFC 3339.
    pub since: Option<String>,
    /// Who did.
    pub origin: Option<String>,
}

impl Admin {
    /// The position of the rollback switch.
    pub fn mode(&self) -> Switch {
        let (mirror, file) = (&self.shared.orders.mirror, self.generation.policy.mode);
        let order = mirror.get(SWITCH).filter(|_| mirror.mode(file) != file);
        let (since, origin) =
            order.map(|order| (instant(order.since), order.origin.clone())).unzip();
        Switch { mode: mirror.mode(file).to_string(), file: file.to_string(), since, origin }
    }

    /// Overrides the policy's `mode` on every instance, until the policy's own value next changes.
    ///
    /// # Errors
    /// `mode` is a share, or the store failed.
    pub async fn set_mode(&self, mode: Mode) -> Result<Switch, AdminError> {
        if let Mode::Share(_) = mode {
            return Err(invalid("the mode is `enforce` or `shadow`"));
        }
        let file = self.generation.policy.mode;
        let order = Order {
            kind: Kind::Switch {
                to_shadow: mode == Mode::Shadow,
                from_shadow: file == Mode::Shadow,
            },
            subject: Vec::new(),
            since: self.time_of_orders(),
            until: Micros::MAX,
            kept_until: Micros::MAX,
            origin: self.origin.clone(),
            reason: None,
        };
        self.shared.orders.change(&[SWITCH], |_, _| (mode != file).then(|| order.clone())).await?;
        self.log("mode", mode);
        Ok(self.mode())
    }
}
