use std::{error::Error, fmt, io, sync::Arc};

use redis::{ErrorKind, RedisError};

use super::Address;
use crate::store::StoreError;

/// Why Redis gave no answer. It never holds a password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Failure {
    cause: Arc<str>,
    may_have_run: bool,
    is_mistake: bool,
}

impl Failure {
    pub fn at(address: &Address, cause: impl fmt::Display) -> Self {
        format!("Redis at {address}: {cause}").into()
    }

    pub fn of(address: &Address, error: &RedisError) -> Self {
        let is_denied = error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGPASS"));
        // This is how a certificate that either side refuses is reported.
        let cause = error.source().and_then(|it| it.downcast_ref::<Arc<dyn Error + Send + Sync>>());
        let is_distrusted = (cause.and_then(|it| it.downcast_ref::<io::Error>()))
            .is_some_and(|it| it.kind() == io::ErrorKind::InvalidData);
        Self { is_mistake: is_denied || is_distrusted, ..Self::at(address, error) }
    }

    pub fn closed() -> Self {
        Self::from("the store has been closed").in_doubt(true)
    }

    /// Says whether a write may have been made all the same.
    pub fn in_doubt(self, may_have_run: bool) -> Self {
        Self { may_have_run, ..self }
    }

    /// Says that it lasts until somebody changes a setting.
    pub fn by_mistake(self) -> Self {
        Self { is_mistake: true, ..self }
    }

    pub fn is_outage(&self) -> bool {
        !self.is_mistake
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        cause.as_str().into()
    }
}

impl From<&str> for Failure {
    fn from(cause: &str) -> Self {
        Self { cause: cause.into(), may_have_run: false, is_mistake: false }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        let kind = if failure.may_have_run { Self::Unanswered } else { Self::Unavailable };
        kind(failure.to_string())
    }
}
