//! Tickets: who a visitor is, under a signature that takes nanoseconds to check.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use siphasher::sip128::SipHasher24;
use tidegate_core::{
    Micros, SECOND,
    room::{Room, Visitor},
};

const VERSION: u8 = 1;
const FIELDS: usize = 21;
const BYTES: usize = 36;
const LETTERS: usize = BYTES / 3 * 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub visitor: Visitor,
    /// When the place was taken or, for a ticket issued in advance, the entry time.
    pub time: Micros,
    /// For how many seconds after that a ticket issued in advance can be used. Otherwise zero.
    pub valid_for: u32,
}

/// A ticket as its holder has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Printed([u8; LETTERS]);

/// Signs one room's tickets with SipHash-2-4, cut to 120 bits.
pub(crate) struct Press(SipHasher24);

impl Ticket {
    pub fn of_place(visitor: Visitor, joined: u32) -> Self {
        Self { visitor, time: Micros::from(joined) * SECOND, valid_for: 0 }
    }

    /// When it expires unused, if it was issued in advance.
    pub fn booked_until(self) -> Option<Micros> {
        (self.valid_for > 0).then(|| self.time + Micros::from(self.valid_for) * SECOND)
    }

    /// Whether it stands for a place that its visitor took at `joined`, and not for a later visit.
    pub fn is_for(self, joined: u32) -> bool {
        let joined = Micros::from(joined) * SECOND;
        self.booked_until().map_or(joined == self.time, |until| joined <= until)
    }

    pub fn has_place_in(self, room: &Room) -> bool {
        room.standing(self.visitor).is_some_and(|standing| self.is_for(standing.joined))
    }

    pub fn booking(self) -> u64 {
        self.visitor ^ self.time
    }
}

impl Press {
    pub fn new(key: &[u8; 16]) -> Self {
        Self(SipHasher24::new_with_key(key))
    }

    pub fn print(&self, ticket: Ticket) -> Printed {
        let mut bytes = [VERSION; BYTES];
        bytes[1..9].copy_from_slice(&ticket.visitor.to_le_bytes());
        bytes[9..17].copy_from_slice(&ticket.time.to_le_bytes());
        bytes[17..FIELDS].copy_from_slice(&ticket.valid_for.to_le_bytes());
        let signature = self.0.hash(&bytes[..FIELDS]).as_bytes();
        bytes[FIELDS..].copy_from_slice(&signature[..BYTES - FIELDS]);
        let mut letters = [0; LETTERS];
        BASE64_URL_SAFE_NO_PAD.encode_slice(bytes, &mut letters).expect("the lengths fit");
        Printed(letters)
    }

    /// The ticket that `text` is, if this room has signed it.
    pub fn read(&self, text: &str) -> Option<Ticket> {
        let letters: &[u8; LETTERS] = text.as_bytes().try_into().ok()?;
        let mut bytes = [0; BYTES];
        BASE64_URL_SAFE_NO_PAD.decode_slice(letters, &mut bytes).ok()?;
        let (fields, signature) = bytes.split_at(FIELDS);
        let expected = &self.0.hash(fields).as_bytes()[..BYTES - FIELDS];
        aws_lc_rs::constant_time::verify_slices_are_equal(signature, expected).ok()?;
        (fields[0] == VERSION).then_some(Ticket {
            visitor: u64::from_le_bytes(*fields[1..].first_chunk()?),
            time: u64::from_le_bytes(*fields[9..].first_chunk()?),
            valid_for: u32::from_le_bytes(*fields[17..].first_chunk()?),
        })
    }
}

impl Printed {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("it is Base64")
    }
}

/// Whoever has a ticket has its place, so it is left out of debug output.
impl std::fmt::Debug for Printed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Ticket(..)")
    }
}
