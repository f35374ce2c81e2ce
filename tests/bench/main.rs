//! The benchmark. `docs/benchmark.md` gives the method and the figures.

mod accounts;
mod blocked;
mod calls;
mod cases;
mod chart;
mod crowd;
mod distance;
mod event;
mod hosts;
mod kafka;
mod load;
mod loud;
mod memory;
mod method;
mod neighbours;
mod outage;
mod platform;
mod publishes;
mod receiver;
mod report;
mod restart;
mod rig;
mod routes;
mod run;
mod scripts;
mod spread;
mod strain;
mod table;
mod tally;
mod usage;
mod week;
mod wire;
mod years;

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    path::PathBuf,
    process::ExitCode,
    rc::Rc,
    time::{Duration, Instant},
};

use clap::{Parser, ValueEnum};
use futures_util::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::{
    ctrl_c,
    unix::{SignalKind, signal},
};

use crate::{kafka::Topic, report::Report, spread::Population};

/// The longest that a case may take with its set-up, unless the size or the number of runs is raised.
const LONGEST_CASE: Duration = Duration::from_secs(20 * 60);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// HTTP ingest, one event a request, one subscription
    One,
    /// Ten subscriptions to each event
    Ten,
    /// Ten subscriptions that take batches of 100
    Batches,
    /// 3,000 subscriptions share 300 events a second
    Quiet,
    /// 3,000 subscriptions share all that the hub can take
    Spread,
    /// 3,000 HTTPS hosts that take 50 ms share 300 events a second
    Hosts,
    /// The time to create 10,000 subscriptions
    Create,
    /// 10,000 subscriptions share 1,000 events a second
    Busy,
    /// The same, on an ingest replica and a delivery replica
    Split,
    /// 10,000 subscriptions to one type, each with an exact subject
    Exact,
    /// Spread, exact, quiet and busy, with no warm-up
    Cold,
    /// What one plugin call costs
    Calls,
    /// Kafka ingest from one partition
    Kafka,
    /// Apache Kafka with 12 partitions
    Apache,
    /// One subscription with the default ordering, and 10,000 subjects
    Subjects,
    /// From publish to receipt, at 500 events a second
    Latency,
    /// json-filter and redact on every delivery
    Plugins,
    /// A match and a transform in JavaScript on every delivery
    Scripts,
    /// A request and a response script on every delivery
    Hooks,
    /// A thousand different scripts in use
    ManyScripts,
    /// Beside 10,000 subscriptions that match nothing
    Crowd,
    /// One event to 1,000 subscriptions
    Thousand,
    /// Beside a tenant with 200 hanging endpoints and a plugin that spins
    Neighbour,
    /// Beside a tenant with the costliest filters and events, over HTTP
    Costly,
    /// The same, on another Kafka partition
    CostlyKafka,
    /// Beside the same tenant's 200 hanging endpoints, which are sent events of 1 MiB
    Hanging,
    /// Beside a tenant with 50 subscriptions that posts batches of 1,000 over 32 connections
    Loud,
    /// Beside a tenant with 5,000 subscriptions that posts batches of 40 over two
    Wide,
    /// On one Kafka partition, behind 200 events of a tenant with all the long filters that it may save
    Like,
    /// Beside the same tenant's 500 or 2,000 subscriptions that work off backlogs at slow receivers
    Behind,
    /// One event wakes 1,000 long polls
    Polls,
    /// One event for each of 50,000 tenants
    Tenants,
    /// Beside 50 writes of subscriptions a second, with Postgres 2 and 10 ms away
    Churn,
    /// Ordered deliveries, with Postgres 2 ms away
    Ordered,
    /// The connections to Postgres die without a word
    Silent,
    /// 40 readers, on 104 weeks of partitions
    Years,
    /// A receiver that is down for 12 s
    Outage,
    /// Memory under requests that are small on the wire, or long over
    Memory,
    /// In a week that holds 5,000,000 events
    Week,
    /// Finding one of 5,000,000 events, and what the index for that costs ingest
    Search,
    /// Every route, page and command, on a small hub and on one with 5,000,000 events
    Routes,
    /// Listing 10,000 tenants by backlog
    Watch,
    /// Beside an erasure of 60,000 events
    Erase,
    /// What an event of the ledger's samples takes on disk and in the WAL
    Size,
    /// A page of the usage of 10,000 tenants over 30 days
    Usage,
    /// Beside a tenant with a retention and 2,000 events a second
    Retention,
    /// A restart with 200 different plugins in use
    Restart,
    /// Memory while Postgres is blocked for a minute under the largest requests
    Blocked,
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
#[derive(Clone, Parser)]
struct Options {
    /// [default: all but vacuum]
    cases: Vec<Case>,
    /// Each rate is the median of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=10))]
    runs: u8,
    /// Scales every count and duration, in percent. Any size but 100 is a trial, with no verdicts
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    size: u16,
    /// The load generator's connections, each with one request at a time
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    /// Another build of the hub, on which each case runs too. In `one` and `ten` the two take turns
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,
    /// Draws the rates and the costs in this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

pub struct Bench {
    options: Options,
    /// The build that it measures.
    program: PathBuf,
    report: Report,
    /// By the attribute that they differ in, and their size in thousands.
    populations: HashMap<(&'static str, usize), Rc<Population>>,
}

impl Bench {
    fn new(options: Options, program: PathBuf) -> Self {
        let mut report = Report::default();
        report.is_trial = options.size != 100 || cfg!(debug_assertions);
        Self { options, program, report, populations: HashMap::new() }
    }

    /// A case that breaks off is reported, and the next one still runs.
    async fn attempt(&mut self, case: Case, name: &str) {
        let Options { size, runs, .. } = self.options;
        let limit = LONGEST_CASE * u32::from(size.div_ceil(100)) * u32::from(runs.div_ceil(3));
        let measured = rig::PROGRAM.scope(self.program.clone(), self.measure(case));
        match tokio::time::timeout(limit, AssertUnwindSafe(measured).catch_unwind()).await {
            Ok(Ok(())) => {}
            Ok(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                self.report.failed(name, text.or(panic.downcast_ref().copied()).unwrap_or("it panicked"));
            }
            Err(_) => self.report.failed(name, &format!("not finished in {limit:?}")),
        }
        self.report.end_case();
    }

    async fn measure(&mut self, case: Case) {
        match case {
            Case::One => self.against_floor("one", 1, 0.25).await,
            Case::Ten => self.against_floor("ten", 10, 0.5).await,
            Case::Batches => self.batches().await,
            Case::Quiet => self.quiet().await,
            Case::Spread => self.spread().await,
            Case::Hosts => self.hosts().await,
            Case::Create => self.create().await,
            Case::Busy => self.busy("busy", false).await,
            Case::Split => self.busy("split", true).await,
            Case::Exact => self.exact().await,
            Case::Cold => self.cold().await,
            Case::Calls => self.calls().await,
            Case::Kafka => self.kafka().await,
            Case::Apache => self.apache().await,
            Case::Subjects => self.subjects().await,
            Case::Latency => self.latency().await,
            Case::Plugins => self.plugins().await,
            Case::Scripts => self.scripts().await,
            Case::Hooks => self.hooks().await,
            Case::ManyScripts => self.many_scripts().await,
            Case::Crowd => self.crowd().await,
            Case::Thousand => self.thousand().await,
            Case::Neighbour => self.neighbour().await,
            Case::Costly => self.costly("costly", None).await,
            Case::CostlyKafka => self.costly("costly-kafka", Some(Topic::start(2))).await,
            Case::Hanging => self.hanging().await,
            Case::Loud => self.batches_beside("loud", 50, (1000, 32), 100.0).await,
            Case::Wide => self.batches_beside("wide", 5000, (40, 2), 250.0).await,
            Case::Like => self.like().await,
            Case::Behind => self.behind().await,
            Case::Polls => self.polls().await,
            Case::Tenants => self.tenants().await,
            Case::Churn => self.churn().await,
            Case::Ordered => self.ordered().await,
            Case::Silent => self.silent().await,
            Case::Years => self.years().await,
            Case::Outage => self.outage().await,
            Case::Memory => self.memory().await,
            Case::Week => self.week().await,
            Case::Search => self.search().await,
            Case::Routes => self.routes().await,
            Case::Watch => self.watch().await,
            Case::Erase => self.erase().await,
            Case::Size => self.size().await,
            Case::Usage => self.usage().await,
            Case::Retention => self.retention().await,
            Case::Restart => self.restart().await,
            Case::Blocked => self.blocked().await,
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
    let mut other = options.baseline.clone().map(|program| Bench::new(options.clone(), program));
    let mut bench = Bench::new(options, hub_tests::binary());
    if bench.report.is_trial {
        println!("A TRIAL: only a release build at full size is judged against the targets");
    }
    let started = Instant::now();
    let all = async {
        for case in cases {
            let name = case.to_possible_value().unwrap();
            eprintln!("{:4} s: {}", started.elapsed().as_secs(), name.get_name());
            bench.attempt(case, name.get_name()).await;
            // These two have run the other build already, in turns with this one.
            if let Some(other) = other.as_mut().filter(|_| ![Case::One, Case::Ten].contains(&case)) {
                eprintln!("{:4} s: {} on the baseline", started.elapsed().as_secs(), name.get_name());
                other.attempt(case, name.get_name()).await;
            }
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
    if let Some(other) = &other {
        bench.report.print_beside(&other.report);
    }
    if let Some(path) = &bench.options.chart {
        std::fs::write(path, chart::svg(&bench.report.bars)).expect("the chart can be written");
    }
    if finished && !bench.report.has_failures() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
