//! Asks the processor early for the memory that a look-up in a large table will need.
//!
//! Such a look-up misses the cache three times in a row: for the lock, the index and the entry.
//! Asked for together, the misses of all of a request's limits overlap.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashTable;

const SIZE_BITS: u32 = 6;

/// What a caller does between asking for the memory and using it. The value is the logarithm of
/// the largest table for which asking costs more than it saves.
#[derive(Clone, Copy)]
pub(crate) enum Meanwhile {
    /// It hashes other keys and asks for theirs.
    #[cfg(feature = "engine")]
    Much = 5,
    /// It reads the clock.
    Little = 10,
}

/// Where a hash table lies, readable without its lock: its index's address, and the logarithm
/// of its size. It is only ever a hint, and may be stale.
#[derive(Default)]
pub(crate) struct Whereabouts(AtomicUsize);

impl Whereabouts {
    /// Call it when `table` may have moved.
    pub fn note<T>(&self, table: &HashTable<T>) {
        let size = table.num_buckets().ilog2() as usize;
        if size != self.0.load(Relaxed) % (1 << SIZE_BITS) {
            // hashbrown lays the entries out downwards from the start of its index.
            let first = table.iter_buckets().next();
            let index = first.and_then(|place| {
                Some(
                    std::ptr::from_ref(table.get_bucket(place)?).addr()
                        + (place + 1) * size_of::<T>(),
                )
            });
            self.0.store(index.map_or(0, |index| index << SIZE_BITS | size), Relaxed);
        }
    }

    /// Fetches `lock`, and the likeliest place of `hash` in the table of `T` behind it.
    #[inline(always)]
    pub fn prefetch<T>(&self, lock: &impl Sized, hash: u64, meanwhile: Meanwhile) {
        let known = self.0.load(Relaxed);
        let (index, size) = (known >> SIZE_BITS, known % (1 << SIZE_BITS));
        if size > meanwhile as usize {
            let place = hash as usize & ((1 << size) - 1);
            prefetch(index + place, index.wrapping_sub((place + 1) * size_of::<T>()), lock);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[expect(
    unsafe_code,
    reason = "there is no safe prefetch, and the `engine` benchmark shows its gain"
)]
#[inline(always)]
fn prefetch(index: usize, entry: usize, lock: &impl Sized) {
    // SAFETY: a prefetch changes no memory, register or flag, and faults on no address.
    unsafe {
        std::arch::asm!(
            "prefetcht0 [{}]",
            "prefetchw [{entry}]",
            "prefetchw [{entry} - 64]",
            "prefetchw [{}]",
            in(reg) index,
            in(reg) std::ptr::from_ref(lock).addr(),
            entry = in(reg) entry,
            options(readonly, nostack, preserves_flags),
        );
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_index: usize, _entry: usize, _lock: &impl Sized) {}
