//! How records are named. The numbers here are stored, so they never change.

/// What a record holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// Fleet-wide settings, such as the mode switch.
    Setting = 1,
    /// A key's current period of a quota.
    Account = 2,
    /// A key's finished period of a quota.
    Usage = 3,
    Hold = 4,
    Grant = 5,
    /// A ban, or an operator's override of one key's numbers.
    Order = 6,
    /// The recent changes to orders, by which instances follow each other.
    OrderLog = 7,
    /// What an idempotency key was answered with.
    Replay = 8,
    /// How many records another shelf holds, and a sample of whose they are.
    Census = 9,
    #[cfg(any(feature = "rooms", test))]
    Room = 10,
    /// A downstream's pause.
    Pause = 20,
    /// A parked permit in a fleet, or those of a single instance as of its last clean stop.
    Permit = 30,
    /// What the instances of a fleet tell each other.
    Bulletin = 31,
    /// What a quota admitted while the store was out of reach.
    Debt = 32,
}

/// The records of one kind that belong together, such as one quota's accounts. A scan covers one.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct Shelf(pub u64);

impl Shelf {
    /// The top byte of `group` is ignored.
    pub const fn new(kind: Kind, group: u64) -> Self {
        Self((kind as u64) << 56 | group << 8 >> 8)
    }

    pub const fn kind(self) -> u8 {
        (self.0 >> 56) as u8
    }

    pub const fn name(self, tag: u64, key: u64, part: u64) -> Name {
        Name { shelf: self, tag, key, part }
    }
}

/// The name of a record. It is made of numbers and fingerprints, never of a user's text.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct Name {
    pub shelf: Shelf,
    /// Routes the record: those with one tag can always share a transaction.
    pub tag: u64,
    pub key: u64,
    pub part: u64,
}

impl Name {
    /// Bytes that sort as the names do.
    pub fn to_bytes(self) -> [u8; 32] {
        let mut bytes = [0; 32];
        let words = [self.shelf.0, self.tag, self.key, self.part];
        bytes.copy_from_slice(words.map(u64::to_be_bytes).as_flattened());
        bytes
    }

    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        let word = |index: usize| u64::from_be_bytes(bytes.as_chunks().0[index]);
        Shelf(word(0)).name(word(1), word(2), word(3))
    }
}
