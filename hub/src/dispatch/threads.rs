//! The threads that lanes run on. They are not those that serve requests: a busy lane keeps its thread for a
//! millisecond at a time, and a publish would wait behind every such lane at each of its steps.

use tokio::runtime::{Builder, Handle, Runtime};

/// How many tasks a busy thread runs before it looks at its sockets. The pool shares its connections, so ingest
/// may be waiting on one that these threads watch.
const TASKS_BETWEEN_POLLS: u32 = 7;

/// It must outlive the pool, whose connections work only while the runtime that opened them does.
pub struct Threads(Option<Runtime>);

impl Threads {
    pub fn start() -> std::io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.enable_all().thread_name("dispatch").event_interval(TASKS_BETWEEN_POLLS);
        Ok(Self(Some(builder.build()?)))
    }

    pub fn handle(&self) -> &Handle {
        self.0.as_ref().expect("present until dropped").handle()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
