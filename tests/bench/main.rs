//! The benchmark. `docs/benchmark.md` gives the method and the figures.

mod calls;
mod cases;
mod chart;
mod event;
mod kafka;
mod load;
mod receiver;
mod report;
mod rig;
mod strain;
mod usage;
mod wire;

use std::{path::PathBuf, process::ExitCode, time::Instant};

use clap::{Parser, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::{
    ctrl_c,
    unix::{SignalKind, signal},
};

use crate::{report::Report, rig::Run};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// HTTP ingest, one event a request, one subscription
    One,
    /// Ten subscriptions to each event
    Ten,
    /// What one plugin call costs
    Calls,
    /// Kafka ingest from one partition
    Kafka,
    /// From publish to receipt, at 500 events a second
    Latency,
    /// json-filter and redact on every delivery
    Plugins,
    /// Beside 10,000 subscriptions that match nothing
    Crowd,
    /// One event to 1,000 subscriptions
    Thousand,
    /// Beside a tenant with 200 hanging endpoints and a plugin that spins
    Neighbour,
    /// With a backlog of 1,000,000 jobs
    Backlog,
    /// Events of 1 MiB
    Large,
    /// A hub with nothing to do
    Idle,
    /// Ten times the usual number of events, and then queries and a replay of that history
    Long,
    /// After ten minutes of load with vacuum held back; runs only when named
    Vacuum,
}

/// Measures the hub that was built beside this program, on a Postgres of its own.
#[derive(Parser)]
struct Options {
    /// [default: all but vacuum]
    cases: Vec<Case>,
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=10))]
    runs: u8,
    /// Scales every count and duration, in percent
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    size: u16,
    /// The load generator's connections, each with one request at a time
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    /// Another build of the hub, which takes turns with this one in `one` and `ten`
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,
    /// Draws the rates and the costs in this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

pub struct Bench {
    options: Options,
    report: Report,
}

impl Bench {
    fn sized(&self, count: usize) -> usize {
        (count * usize::from(self.options.size)).div_ceil(100)
    }

    /// Warms up, and then measures.
    async fn repeat(&self, run: impl AsyncFn() -> Run) -> Vec<Run> {
        let mut runs = Vec::new();
        for _ in 0..=self.options.runs {
            runs.push(run().await);
        }
        runs.split_off(1)
    }

    /// As `repeat`, but the two take turns, so that a slow spell of the machine falls on both.
    async fn alternate(&self, first: impl AsyncFn() -> Run, second: impl AsyncFn() -> Run) -> [Vec<Run>; 2] {
        let mut runs = [Vec::new(), Vec::new()];
        for _ in 0..=self.options.runs {
            runs[0].push(first().await);
            runs[1].push(second().await);
        }
        runs.map(|mut runs| runs.split_off(1))
    }

    async fn measure(&mut self, case: Case) {
        match case {
            Case::One => self.against_floor("one", 1, 0.25).await,
            Case::Ten => self.against_floor("ten", 10, 0.5).await,
            Case::Calls => self.calls().await,
            Case::Kafka => self.kafka().await,
            Case::Latency => self.latency().await,
            Case::Plugins => self.plugins().await,
            Case::Crowd => self.crowd().await,
            Case::Thousand => self.thousand().await,
            Case::Neighbour => self.neighbour().await,
            Case::Backlog => self.backlog().await,
            Case::Large => self.large().await,
            Case::Idle => self.idle().await,
            Case::Long => self.long().await,
            Case::Vacuum => self.vacuum().await,
        }
    }
}

/// The load generator and the receiver share this one thread.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let cases = match options.cases.is_empty() {
        true => Case::value_variants().iter().copied().filter(|case| *case != Case::Vacuum).collect(),
        false => options.cases.clone(),
    };
    // The hub may open thousands of connections to the receiver.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();

    let Options { runs, size, connections, .. } = options;
    let build = if cfg!(debug_assertions) { "DEBUG" } else { "release" };
    println!(
        "{}; {build} build; median of {runs} runs; size {size}%; {connections} connections",
        usage::machine()
    );
    let (mut bench, started) = (Bench { options, report: Report::default() }, Instant::now());
    let all = async {
        for case in cases {
            eprintln!(
                "{:4} s: {}",
                started.elapsed().as_secs(),
                case.to_possible_value().unwrap().get_name()
            );
            bench.measure(case).await;
        }
    };
    // Dropping a case stops its servers and removes their files.
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let finished = tokio::select! {
        () = all => true,
        _ = ctrl_c() => false,
        _ = terminate.recv() => false,
    };
    bench.report.print();
    if let Some(path) = bench.options.chart {
        std::fs::write(path, chart::svg(&bench.report.bars)).expect("the chart can be written");
    }
    if finished { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
