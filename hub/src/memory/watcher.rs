//! The thread that measures the process, and acts when it is past the line.

use std::{
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::{ALLOWANCE, RELIEF, ROOM, SHORTAGE, shedding::shed};

/// The line is this far below the limit. `docs/memory.md` says what the rest is for.
const MARGIN: usize = 160 << 20;
/// This far past the line, all that can be dropped is. Before that, a part in proportion.
const ALL_GOES_AT: usize = 16 << 20;

/// The next measure comes before the process could reach the line at this many bytes a second.
const FASTEST_GROWTH: f64 = 2e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

static CHILD: AtomicU32 = AtomicU32::new(0);
static SHORTAGES: AtomicU64 = AtomicU64::new(0);

/// Starts the thread, which lasts as long as the process. Only Linux can be measured.
pub fn watch(limit: usize) -> std::io::Result<()> {
    let run = move || {
        loop {
            let room = act(limit - MARGIN + ALLOWANCE.load(Relaxed), used());
            let pause = Duration::from_secs_f64(room as f64 / FASTEST_GROWTH);
            std::thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    };
    std::thread::Builder::new().name("memory".into()).spawn(run).map(drop)
}

/// Counts a child process as well, until the result is dropped. There is one at a time.
pub fn count_child(id: Option<u32>) -> impl Drop {
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            CHILD.store(0, Relaxed);
        }
    }
    CHILD.store(id.unwrap_or_default(), Relaxed);
    Counted
}

/// How often memory has become short.
pub fn shortages() -> u64 {
    SHORTAGES.load(Relaxed)
}

/// Returns the room below the line.
fn act(line: usize, mut bytes: usize) -> usize {
    if bytes >= line {
        // The allocator keeps freed memory for a while, and that is no shortage.
        #[allow(unsafe_code)]
        // SAFETY: any thread may call this at any time.
        unsafe {
            libmimalloc_sys::mi_collect(true);
        }
        bytes = used();
    }

    let room = line.saturating_sub(bytes);
    let was_short = ROOM.swap(room, Relaxed) == 0;
    if room == 0 {
        SHORTAGES.fetch_add(u64::from(!was_short), Relaxed);
        SHORTAGE.notify_waiters();
        // What is merely kept goes first, and may be enough.
        if was_short || bytes - line >= ALL_GOES_AT {
            shed((bytes - line) as f64 / ALL_GOES_AT as f64);
        }
    } else if was_short {
        RELIEF.notify_waiters();
    }
    room
}

/// The resident size. The child shares the program's file, so only its own pages count.
fn used() -> usize {
    let child = Some(CHILD.load(Relaxed)).filter(|id| *id != 0);
    let of_child = child.and_then(|id| kibibytes(&id.to_string(), "RssAnon:"));
    (kibibytes("self", "VmRSS:").unwrap_or_default() + of_child.unwrap_or_default()) << 10
}

fn kibibytes(process: &str, field: &str) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once(field)?.1.split_whitespace().next()?.parse().ok()
}
