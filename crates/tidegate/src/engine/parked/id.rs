//! What a caller in another process knows of a permit.

use std::{fmt, str::FromStr};

use crate::store::random;

/// The name of a permit: 32 or 48 hexadecimal digits that nobody can guess.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PermitId {
    pub(crate) secret: u128,
    /// The tag under which its quota charges are on record, if they are.
    pub(crate) hold: Option<u64>,
}

/// Why a permit cannot be kept, settled, cancelled or extended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PermitError {
    /// The id is malformed, was never given out, or ended too long ago.
    #[error("there is no such permit")]
    Unknown,
    /// It was cancelled, or it lapsed.
    #[error("the permit has been released")]
    Released,
    /// It has been settled, so it can be neither cancelled nor extended.
    #[error("the permit has been settled")]
    Settled,
    /// Too many permits are open.
    #[error("too many permits are waiting to be settled")]
    TooMany,
    /// The store that keeps its hold cannot be reached. The call is safe to repeat.
    #[error("the store cannot be reached")]
    StoreUnavailable,
}

impl PermitId {
    pub(crate) fn random() -> Self {
        Self { secret: u128::from_le_bytes(random()), hold: None }
    }
}

impl fmt::Display for PermitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.secret)?;
        self.hold.map_or(Ok(()), |tag| write!(f, "{tag:016x}"))
    }
}

impl FromStr for PermitId {
    type Err = PermitError;

    fn from_str(text: &str) -> Result<Self, PermitError> {
        let (secret, tag) = text.split_at_checked(32).ok_or(PermitError::Unknown)?;
        let hold = (!tag.is_empty()).then(|| u64::from_str_radix(tag, 16)).transpose();
        let parsed =
            u128::from_str_radix(secret, 16).and_then(|secret| Ok(Self { secret, hold: hold? }));
        parsed.map_err(|_| PermitError::Unknown)
    }
}
