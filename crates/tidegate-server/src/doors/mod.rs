//! The ways in. Each turns its own wire format into a decision, and the decision into its answer.

pub(crate) mod access;
pub mod admin;
mod api;
mod egress;
mod envoy;
mod forward_auth;
mod gateway;
mod resp;
mod shared;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

pub(crate) use self::shared::Shared;
use crate::Error;
use crate::runtime::{Door, DoorName};

/// What stands behind the port that is bound at `address`.
pub(crate) async fn open(
    name: &DoorName,
    address: SocketAddr,
    shared: &Arc<Shared>,
) -> Result<Door, Error> {
    match name {
        DoorName::Gateway => Ok(gateway::door(shared.clone())),
        DoorName::Api => Ok(api::door(shared.clone(), address)),
        DoorName::Resp => Ok(resp::door(shared.clone())),
        DoorName::Admin => admin::door(shared.clone(), address),
        DoorName::Downstream(name) => Ok(egress::door(shared.clone(), name.clone())),
    }
}

/// A decision's future is kilobytes long, and each move would copy all of it. Allocating first
/// lets it be made where it stays.
#[inline(always)]
fn boxed<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}
