//! Child processes whose output the tests read.

use std::{
    cell::RefCell,
    io::{BufRead, BufReader, Read},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Weak},
};

use nix::{
    sys::signal::{Signal, kill},
    sys::wait::{WaitPidFlag, waitpid},
    unistd::Pid,
};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{eventually, patiently};

/// Runs a command to its end. Returns its standard output, or on failure that and its standard error.
pub async fn run(command: Command) -> Result<String, String> {
    let output = tokio::process::Command::from(command)
        .kill_on_drop(true)
        .stdin(Stdio::null())
        .output()
        .await
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(out) } else { Err(out + &err) }
}

#[derive(Default)]
struct State {
    lines: Vec<String>,
    closed_pipes: usize,
    /// The test has told it to end, or is waiting for it to.
    may_end: bool,
}

impl State {
    /// Once this is true, `lines` is complete.
    fn has_ended(&self) -> bool {
        self.closed_pipes == 2
    }
}

thread_local! {
    /// Each test runs on a thread of its own, so these are one test's processes.
    static WATCHED: RefCell<Vec<Weak<Mutex<State>>>> = RefCell::default();
}

pub fn a_watched_one_died() -> bool {
    WATCHED.with_borrow(|watched| {
        watched.iter().filter_map(Weak::upgrade).any(|state| {
            let state = state.lock();
            state.has_ended() && !state.may_end
        })
    })
}

/// A child process and all that it has printed. It is killed when dropped.
pub struct Process {
    child: Child,
    state: Arc<Mutex<State>>,
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let state = Arc::<Mutex<State>>::default();
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        for pipe in pipes {
            let state = state.clone();
            std::thread::spawn(move || {
                for line in BufReader::new(pipe).lines().map_while(Result::ok) {
                    state.lock().lines.push(line);
                }
                state.lock().closed_pipes += 1;
            });
        }
        Self { child, state }
    }

    /// Makes this test's waits fail at once if the process ends unasked.
    pub fn watched(self) -> Self {
        WATCHED.with_borrow_mut(|watched| watched.push(Arc::downgrade(&self.state)));
        self
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, signal: Signal) {
        self.state.lock().may_end |= ![Signal::SIGSTOP, Signal::SIGCONT].contains(&signal);
        let pid = Pid::from_raw(self.pid());
        kill(pid, signal).unwrap();
        if signal == Signal::SIGSTOP {
            // Its threads go on until each has met the signal.
            waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
        }
    }

    pub async fn exit(&mut self) -> ExitStatus {
        self.state.lock().may_end = true;
        let status = eventually("the process exits", async || self.child.try_wait().unwrap()).await;
        crate::until("its output has been read", async || self.state.lock().has_ended()).await;
        status
    }

    pub fn output(&self) -> String {
        self.state.lock().lines.join("\n")
    }

    /// The JSON log lines whose message has this text.
    pub fn logged(&self, text: &str) -> Vec<Value> {
        let state = self.state.lock();
        let lines = state
            .lines
            .iter()
            .filter(|line| line.contains(text))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["message"].as_str().is_some_and(|message| message.contains(text))).collect()
    }

    /// Waits for a line that has this text, and returns what follows it.
    pub async fn printed(&self, text: &str) -> String {
        eventually(&format!("`{text}` is printed"), async || self.find(text)).await
    }

    /// Like [`Self::printed`], for a line that ends a slow start.
    pub async fn started(&self, text: &str) -> String {
        patiently(&format!("`{text}` is printed"), async || self.find(text)).await
    }

    fn find(&self, text: &str) -> Option<String> {
        let state = self.state.lock();
        let found = state.lines.iter().find_map(|line| Some(line.split_once(text)?.1.trim().to_owned()));
        assert!(found.is_some() || !state.has_ended(), "the process ended without printing `{text}`");
        found
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.state.lock().may_end = true;
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let lines = &self.state.lock().lines;
            eprintln!(
                "--- process {} printed:\n{}",
                self.pid(),
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
