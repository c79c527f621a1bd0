//! Asks the processor early for the memory that a look-up in a large table will need.
//!
//! Such a look-up misses the cache three times in a row: for the lock, the index and the entry.
//! Asked for together, the misses of all of a request's limits overlap.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashTable;

/// Up to this many places, a table stays in the processor's cache.
const CACHED_PLACES: usize = 32;
const SIZE_BITS: u32 = 6;

/// Where a large hash table lies, readable without its lock: its index's address, and the logarithm
/// of its size. It is zero for a small table. It is only ever a hint, and may be stale.
#[derive(Default)]
pub(crate) struct Whereabouts(AtomicUsize);

impl Whereabouts {
    /// Call it when `table` may have moved.
    pub fn note<T>(&self, table: &HashTable<T>) {
        let places = table.num_buckets();
        let size = if places > CACHED_PLACES { places.ilog2() as usize } else { 0 };
        if size != self.0.load(Relaxed) % (1 << SIZE_BITS) {
            // hashbrown lays the entries out downwards from the start of its index.
            let first = table.iter_buckets().next().filter(|_| size > 0);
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
    pub fn prefetch<T>(&self, lock: &impl Sized, hash: u64) {
        let known = self.0.load(Relaxed);
        if known != 0 {
            let (index, places) = (known >> SIZE_BITS, 1 << (known % (1 << SIZE_BITS)));
            let place = hash as usize & (places - 1);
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
