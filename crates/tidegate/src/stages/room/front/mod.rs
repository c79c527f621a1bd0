//! What a policy says of how a room looks to its visitors.

mod page;
mod wording;

use std::sync::Arc;

use page::Template;
pub(crate) use page::{Page, SCRIPT, Scene};
use tidegate_policy::{Policy, Room, Source};

use crate::EngineError;

/// Where the rooms' own pages and calls are.
pub(crate) const PREFIX: &str = "/.tidegate/rooms/";

pub(crate) struct Front {
    pub message: Option<Arc<str>>,
    /// The names of the attributes that get one place each.
    pub key: Vec<String>,
    pub cookie: Box<str>,
    /// Whether the gateway itself serves HTTPS.
    pub ends_tls: bool,
    /// What replaces the built-in page.
    template: Option<Template>,
}

impl Front {
    pub fn new(room: &Room, policy: &Policy) -> Result<Self, EngineError> {
        let template = room.page.as_deref().map(Template::checked).transpose();
        let Source::Cookie(cookie) = &policy.attributes[room.credentials[1]].source else {
            unreachable!("the second of a room's credentials is its cookie");
        };
        Ok(Self {
            message: room.message.clone(),
            key: room.key.iter().map(|&id| policy.attributes[id].name.to_string()).collect(),
            cookie: (**cookie).into(),
            ends_tls: policy.gateway.as_ref().is_some_and(|gateway| gateway.tls.is_some()),
            template: template.map_err(|cause| EngineError::Page {
                room: room.name.to_string(),
                cause: cause.to_string(),
            })?,
        })
    }
}
