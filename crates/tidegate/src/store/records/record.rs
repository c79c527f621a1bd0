//! A record's bytes and lifetime.

use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;
use tidegate_core::Micros;

use crate::store::StoreError;

/// A value that is kept in a record, as its version followed by its fields in order.
pub(crate) trait Stored: Serialize + DeserializeOwned {
    /// What to call it in an error.
    const WHAT: &'static str;
    /// Raised whenever a field is added, removed or moved.
    const VERSION: u8;
}

/// When a record ends, and when it wants attention.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Life {
    /// From this time the record reads as absent, and the store may reclaim it.
    pub expires: Micros,
    /// From this time [`Records::due`](super::Records::due) lists the record.
    pub due: Micros,
}

impl Life {
    pub const NEVER: Micros = Micros::MAX;
    pub const FOREVER: Self = Self { expires: Self::NEVER, due: Self::NEVER };

    pub const fn until(expires: Micros) -> Self {
        Self { expires, ..Self::FOREVER }
    }

    pub const fn due_at(due: Micros) -> Self {
        Self { due, ..Self::FOREVER }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Record {
    /// A quota account fits without an allocation.
    pub bytes: SmallVec<[u8; 64]>,
    pub life: Life,
}

impl Record {
    pub fn encode<T: Stored>(value: &T, life: Life) -> Self {
        // Most records are small, and filling a slice is far quicker than growing a vector.
        let mut small = [T::VERSION; 128];
        let bytes = match postcard::to_slice(value, &mut small[1..]).map(|fields| fields.len()) {
            Ok(length) => SmallVec::from_slice(&small[..=length]),
            Err(_) => {
                postcard::to_extend(value, vec![T::VERSION]).expect("it is plain data").into()
            }
        };
        Self { bytes, life }
    }

    pub fn decode<T: Stored>(&self) -> Result<T, StoreError> {
        let what = || format!("a stored {}", T::WHAT);
        match self.bytes.split_first() {
            Some((&version, fields)) if version == T::VERSION => postcard::from_bytes(fields)
                .map_err(|cause| {
                    StoreError::Unavailable(format!("{} cannot be read: {cause}", what()))
                }),
            other => Err(StoreError::Format {
                what: what(),
                found: other.map_or(0, |(&version, _)| version.into()),
                known: T::VERSION.into(),
            }),
        }
    }

    pub fn is_live(&self, now: Micros) -> bool {
        now < self.life.expires
    }
}

/// What a fixture's bytes hold.
#[cfg(test)]
pub(crate) fn fixture<T: Stored>(bytes: &[u8]) -> T {
    Record { bytes: bytes.into(), life: Life::FOREVER }.decode().unwrap()
}
