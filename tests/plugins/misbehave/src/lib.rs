//! A match and a transform that misbehave as the event's subject tells them to.

use std::{
    hint::black_box,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use streaming_hub_sdk::{Event, NoConfig, Result, bail, log};

static CALLS: AtomicU32 = AtomicU32::new(0);

const MARK: &[u8; 8] = b"leftover";

fn matches(event: &Event, _: &NoConfig) -> Result<bool> {
    match event.subject().unwrap_or_default() {
        "loop" => while black_box(true) {},
        "recurse" => drop(black_box(descend(0))),
        "grow" => loop {
            black_box(vec![1u8; 1 << 20]).leak();
        },
        "panic" => panic!("the vault is on fire"),
        "flood" => loop {
            log!("{}", "chatter ".repeat(100));
        },
        "refuse" => bail!("not today\r\nX-Forged: line\0"),
        "remember" => log!("calls {}, marks {}", CALLS.fetch_add(1, Relaxed), find_and_leave_marks()),
        "skip" => return Ok(false),
        _ => {}
    }
    Ok(true)
}

fn descend(depth: u64) -> u64 {
    if depth == u64::MAX { 0 } else { black_box(descend(depth + 1)) ^ depth }
}

/// Looks through memory that it has not written, near the heap's start and far past it.
fn find_and_leave_marks() -> usize {
    let mut found = 0;
    for words in [128, 1 << 18] {
        let mut memory = Vec::<u64>::with_capacity(words);
        for word in memory.spare_capacity_mut() {
            // SAFETY: to WebAssembly, all of its memory is initialised.
            unsafe {
                found += usize::from(word.as_ptr().read_volatile() == u64::from_le_bytes(*MARK));
                word.as_mut_ptr().write_volatile(u64::from_le_bytes(*MARK));
            }
        }
        memory.leak();
    }
    found
}

streaming_hub_sdk::export_match!(matches);

/// The SDK would refuse most of this, so it is written straight against the WIT.
#[cfg(target_arch = "wasm32")]
mod transform {
    wit_bindgen::generate!({ path: "../../../sdk/wit", world: "transform-plugin" });
    use exports::streaming_hub::plugin::transform::{Event, Guest};

    struct Forger;

    impl Guest for Forger {
        fn check_config(_: String) -> Result<(), String> {
            Ok(())
        }

        fn transform(mut event: Event, _: String) -> Result<Event, String> {
            let subject = event.attributes.iter().find(|(name, _)| name == "subject");
            let (name, value) = match subject.map_or("", |(_, subject)| subject) {
                "tenant" => ("tenantid", "victim"),
                "id" => ("id", "forged"),
                "source" => ("source", "forged"),
                "header-value" => ("datacontenttype", "text/plain\r\nX-Injected: yes"),
                "header-name" => ("a\r\nx-injected", "yes"),
                "large" => return Ok(Event { data: Some(vec![b'x'; (2 << 20) + 1]), ..event }),
                "huge" => return Ok(Event { data: Some(vec![0; 24 << 20]), ..event }),
                _ => ("touched", "yes"),
            };
            event.attributes.retain(|(known, _)| known != name);
            event.attributes.push((name.into(), value.into()));
            Ok(event)
        }
    }

    export!(Forger);
}
