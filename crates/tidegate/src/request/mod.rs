//! What the engine is asked about.

mod address;
mod given;

use std::{borrow::Cow, net::IpAddr};

pub use address::parse_address;
pub use given::Request;
use tidegate_policy::{Attribute, ClientIp, Door};

use crate::stages::idempotency::Exchange;

/// A request, as the engine reads it. Each attribute is asked for only when a rule needs it.
///
/// [`Request`] and arrays of name and value pairs implement it. Its methods are not part of the
/// stable interface: to decide on a type of your own, lend its fields to a [`Request`].
pub trait Attributes {
    /// The request's own value for `attribute`.
    ///
    /// For [`Found::Absent`], the engine goes on to the attribute's `from`, `lookup`, token or `default`.
    #[doc(hidden)]
    fn get(&self, attribute: &Attribute) -> Found<'_>;

    /// The client's address.
    #[doc(hidden)]
    fn ip(&self, _settings: &ClientIp) -> Option<IpAddr> {
        None
    }

    /// The path, as it was sent.
    #[doc(hidden)]
    fn path(&self) -> Option<&str> {
        None
    }

    /// The way by which the request came.
    #[doc(hidden)]
    fn door(&self) -> Door {
        Door::Library
    }

    /// What the request says it costs.
    #[doc(hidden)]
    fn cost(&self) -> Option<u64> {
        None
    }

    /// The downstream that is about to be called, whose rules then apply in place of the top-level ones.
    #[doc(hidden)]
    fn downstream(&self) -> Option<&str> {
        None
    }

    /// Whether it is a browser's CORS preflight.
    #[doc(hidden)]
    fn is_preflight(&self) -> bool {
        false
    }

    /// Whether it can be told to wait. If not, every `max_wait` is zero for it.
    #[doc(hidden)]
    fn may_wait(&self) -> bool {
        true
    }

    /// Its idempotency key, if a repeat of it is to get the first admission and no second charge.
    #[doc(hidden)]
    fn repeatable(&self) -> Option<Repeatable> {
        None
    }

    /// What tells a repeat of an HTTP request. Only this crate's own view of one has it.
    #[doc(hidden)]
    fn exchange(&self) -> Option<Exchange<'_>> {
        None
    }

    /// Whether a proxy says that an HTTP request came by HTTPS.
    #[doc(hidden)]
    fn came_by_https(&self) -> bool {
        false
    }

    /// Reads up to `most` bytes of the body, after [`get`](Self::get) answered [`Found::NeedsBody`].
    #[expect(async_fn_in_trait, reason = "a decision is `Send` exactly when its request is")]
    #[doc(hidden)]
    async fn read_body(&mut self, _most: usize)
    where
        Self: Sized,
    {
    }

    /// Waits for a short body, and says whether all of the body is at hand. Only then is the time
    /// to the answer the backend's own.
    #[expect(async_fn_in_trait, reason = "a decision is `Send` exactly when its request is")]
    #[doc(hidden)]
    async fn gather_body(&mut self) -> bool
    where
        Self: Sized,
    {
        true
    }
}

/// A request that may be asked about again.
#[derive(Clone, PartialEq, Eq)]
pub struct Repeatable {
    pub(crate) key: String,
    /// Everything else about the request. Its fingerprint is stored, so its form stays as it is.
    pub(crate) contents: String,
}

impl Repeatable {
    /// The request that `key` names. The order of its attributes does not matter.
    pub fn new<'a>(
        key: &str,
        attributes: impl IntoIterator<Item = (&'a str, &'a str)>,
        cost: Option<u64>,
        downstream: Option<&str>,
    ) -> Self {
        let mut attributes = Vec::from_iter(attributes);
        attributes.sort_unstable();
        let cost = cost.unwrap_or(1).to_string();
        let texts = attributes.iter().flat_map(|&(name, value)| [name, value]);
        let texts = [&cost, downstream.unwrap_or("")].into_iter().chain(texts);
        Self {
            key: key.into(),
            contents: texts.map(|text| format!("{}:{text}", text.len())).collect(),
        }
    }
}

/// What a request holds for one attribute.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Found<'a> {
    /// Nothing.
    Absent,
    /// This text. An empty one counts as nothing.
    Value(Cow<'a, str>),
    /// A list of this length, which can be a cost but not a key.
    List(usize),
    /// Two different values.
    Conflict,
    /// Something that cannot be read.
    Malformed,
    /// It is in the body, which has not been read.
    NeedsBody,
    /// It is in the body, which is over the size limit.
    TooLarge,
    /// It is in the body, which did not arrive in time.
    TimedOut,
}

macro_rules! through_reference {
    ($($reference:ty { $($more:item)* })*) => {$(
        impl<A: Attributes> Attributes for $reference {
            #[inline]
            fn get(&self, attribute: &Attribute) -> Found<'_> {
                A::get(self, attribute)
            }

            fn ip(&self, settings: &ClientIp) -> Option<IpAddr> {
                A::ip(self, settings)
            }

            fn path(&self) -> Option<&str> {
                A::path(self)
            }

            fn door(&self) -> Door {
                A::door(self)
            }

            fn cost(&self) -> Option<u64> {
                A::cost(self)
            }

            fn downstream(&self) -> Option<&str> {
                A::downstream(self)
            }

            fn is_preflight(&self) -> bool {
                A::is_preflight(self)
            }

            fn may_wait(&self) -> bool {
                A::may_wait(self)
            }

            #[inline]
            fn repeatable(&self) -> Option<Repeatable> {
                A::repeatable(self)
            }

            fn exchange(&self) -> Option<Exchange<'_>> {
                A::exchange(self)
            }

            fn came_by_https(&self) -> bool {
                A::came_by_https(self)
            }

            $($more)*
        }
    )*};
}

through_reference! {
    &A {}
    &mut A {
        async fn read_body(&mut self, most: usize) {
            A::read_body(self, most).await;
        }

        async fn gather_body(&mut self) -> bool {
            A::gather_body(self).await
        }
    }
}
