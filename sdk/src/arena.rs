//! An allocator for instances that live for one call.
//!
//! The standard allocator grows the memory on its first use, which costs the host system calls on
//! every call. This one serves the first allocations from memory that the instance starts with,
//! which is enough for a typical event, and leaves the rest to the standard one.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

const CAPACITY: usize = 24 * 1024;

#[cfg(target_arch = "wasm32")]
#[global_allocator]
static ALLOCATOR: Arena = Arena::new();

/// Hands out bytes in order, and takes back only the latest block.
struct Arena {
    used: AtomicUsize,
    bytes: UnsafeCell<[u8; CAPACITY]>,
}

// SAFETY: a range of `bytes` is claimed by an atomic update of `used`, so it has one owner.
unsafe impl Sync for Arena {}

impl Arena {
    const fn new() -> Self {
        Self { used: AtomicUsize::new(0), bytes: UnsafeCell::new([0; CAPACITY]) }
    }

    fn base(&self) -> *mut u8 {
        self.bytes.get().cast()
    }

    /// Where `block` starts, if it is in the arena.
    fn offset(&self, block: *mut u8) -> Option<usize> {
        Some(block.addr().wrapping_sub(self.base().addr())).filter(|offset| *offset < CAPACITY)
    }

    /// Moves the end of the used bytes, if it is at `from` and `to` fits.
    fn move_end(&self, from: usize, to: usize) -> bool {
        to <= CAPACITY && self.used.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }
}

// SAFETY: arena blocks are aligned and never overlap. Every other block came from `System`, and goes
// back to it with the caller's layout. No sum overflows, as a layout's size fits an `isize`.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let used = self.used.load(SeqCst);
        let start = used + ((self.base().addr() + used).wrapping_neg() & (layout.align() - 1));
        if start < CAPACITY && self.move_end(used, start + layout.size()) {
            return self.base().wrapping_add(start);
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match self.offset(block) {
            Some(start) => _ = self.move_end(start + layout.size(), start),
            None => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let Some(start) = self.offset(block) else {
            return unsafe { System.realloc(block, layout, size) };
        };
        if self.move_end(start + layout.size(), start + size) || size <= layout.size() {
            return block;
        }
        let moved = unsafe { self.alloc(Layout::from_size_align_unchecked(size, layout.align())) };
        if !moved.is_null() {
            unsafe { moved.copy_from_nonoverlapping(block, layout.size()) };
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_keep_their_contents() -> crate::Result<()> {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..50 {
            let arena = Arena::new();
            let mut live: Vec<(*mut u8, Layout, u8)> = Vec::new();
            for mark in 0..=u8::MAX {
                let size = rng.usize(1..1_000);
                // SAFETY: each block is used within its layout, and not after it is given back.
                unsafe {
                    let (block, layout) = if live.is_empty() || rng.bool() {
                        let layout = Layout::from_size_align(size, 1 << rng.u8(0..7))?;
                        (arena.alloc(layout), layout)
                    } else {
                        let (block, old, old_mark) =
                            live.remove(rng.usize(live.len().saturating_sub(3)..live.len()));
                        if rng.bool() {
                            arena.dealloc(block, old);
                            continue;
                        }
                        let block = arena.realloc(block, old, size);
                        assert!(holds(block, size.min(old.size()), old_mark));
                        (block, Layout::from_size_align(size, old.align())?)
                    };
                    assert_eq!(block.addr() % layout.align(), 0);
                    block.write_bytes(mark, size);
                    live.push((block, layout, mark));
                }
            }
            assert!(live.iter().any(|(block, ..)| arena.offset(*block).is_some()));
            assert!(live.iter().any(|(block, ..)| arena.offset(*block).is_none()));
            for (block, layout, mark) in live {
                // SAFETY: as above.
                unsafe {
                    assert!(holds(block, layout.size(), mark));
                    arena.dealloc(block, layout);
                }
            }
        }
        Ok(())
    }

    unsafe fn holds(block: *mut u8, size: usize, mark: u8) -> bool {
        unsafe { std::slice::from_raw_parts(block, size) }.iter().all(|byte| *byte == mark)
    }
}
