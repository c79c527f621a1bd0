use std::time::Duration;

use tidegate_core::meter::Denial;

/// When a refused request may come back. Of two, the later one is the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    /// After this long. For a rate or a quota it is exact: with no other traffic, a retry then passes.
    After(Duration),
    /// Waiting cannot help.
    Never,
}

impl Retry {
    /// The wait, if waiting helps.
    pub fn after(self) -> Option<Duration> {
        match self {
            Self::After(wait) => Some(wait),
            Self::Never => None,
        }
    }
}

impl From<Denial> for Retry {
    #[inline]
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::For(wait) => Self::After(Duration::from_micros(wait)),
            Denial::Closed | Denial::TooCostly => Self::Never,
        }
    }
}

/// Rounded up, and never zero, which clients ignore.
#[cfg(feature = "http")]
#[inline]
pub(crate) fn whole_seconds(wait: Duration) -> u64 {
    (wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).max(1)
}

/// A wait in milliseconds, rounded up so that it is never too short.
#[cfg(feature = "http")]
#[inline]
pub fn whole_millis(wait: Duration) -> u64 {
    wait.as_secs() * 1_000 + u64::from(wait.subsec_nanos().div_ceil(1_000_000))
}
