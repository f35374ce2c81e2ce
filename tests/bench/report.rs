//! The tables that are printed: figures against their targets, what a delivery cost, and both beside a baseline.

use crate::{chart::Bar, run::Run, table::table};

const MEMORY_MIB: f64 = 256.0;

pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<f64> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Met,
    Missed,
    /// The case broke off: an event went astray, a hub died, or the set-up did not work.
    Failed,
}

struct Row {
    case: String,
    measured: String,
    beside: String,
    target: String,
    verdict: Verdict,
}

#[derive(Default)]
pub struct Report {
    /// The targets hold only for a release build at full size, so any other run gets no verdicts.
    pub is_trial: bool,
    targets: Vec<Row>,
    /// Where the rows of the case under way begin, and whether one of its runs was cut off.
    case_start: usize,
    is_cut_off: bool,
    costs: Vec<[String; 12]>,
    pub bars: Vec<Bar>,
    /// Each hub's highest memory, and the case that it was in.
    peaks: Vec<(f64, String)>,
}

impl Report {
    fn judge(&mut self, case: &str, measured: String, beside: String, target: String, is_met: bool) {
        let verdict = if is_met { Verdict::Met } else { Verdict::Missed };
        self.targets.push(Row { case: case.into(), measured, beside, target, verdict });
    }

    /// For a case that has no figure, and says why.
    pub fn missed(&mut self, case: &str, seen: String) {
        self.judge(case, seen, String::new(), String::new(), false);
    }

    pub fn failed(&mut self, case: &str, cause: &str) {
        self.missed(case, cause.lines().next().unwrap_or_default().chars().take(120).collect());
        self.targets.last_mut().unwrap().verdict = Verdict::Failed;
    }

    pub fn has_failures(&self) -> bool {
        self.targets.iter().any(|row| row.verdict == Verdict::Failed)
    }

    /// Adds a fact to the last row.
    pub fn note(&mut self, fact: String) {
        self.targets.last_mut().unwrap().beside += &format!("; {fact}");
    }

    /// Shows the case's rows. Figures from a run that was cut off meet no target, however good they look.
    pub fn end_case(&mut self) {
        for row in &mut self.targets[self.case_start..] {
            if self.is_cut_off && row.verdict == Verdict::Met {
                row.verdict = Verdict::Missed;
            }
            eprintln!("  {}", row.cells(self.is_trial).join("  "));
        }
        (self.case_start, self.is_cut_off) = (self.targets.len(), false);
    }

    pub fn at_most(&mut self, case: &str, figure: f64, limit: f64, unit: &str, beside: String) {
        self.judge(
            case,
            format!("{figure:.1} {unit}"),
            beside,
            format!("≤ {limit:.1} {unit}"),
            figure <= limit,
        );
    }

    pub fn at_least(&mut self, case: &str, figure: f64, limit: f64, unit: &str, beside: String) {
        self.judge(
            case,
            format!("{figure:.1} {unit}"),
            beside,
            format!("≥ {limit:.1} {unit}"),
            figure >= limit,
        );
    }

    /// The rate of `runs` must be at least `least` of the baseline's. Notes the costs of both.
    pub fn share(&mut self, case: &str, runs: &[Run], (name, baseline): (&str, &[Run]), least: f64) {
        let (rate, base) = (median(runs, Run::rate), median(baseline, Run::rate));
        let measured = format!("{rate:.0}/s, {:.1}%", 100.0 * rate / base);
        let target = format!("≥ {:.0}%", 100.0 * least);
        self.costs(case, runs);
        self.costs(&format!("  beside {name}"), baseline);
        self.judge(case, measured, format!("{name}: {base:.0}/s"), target, rate >= least * base);
        if self.bars.is_empty() {
            self.bars.push(bar(name, baseline));
        }
        self.bars.push(bar(case, runs));
    }

    /// The p99 of `run` must be at most `limit` milliseconds. Notes the costs of both runs.
    pub fn latency(&mut self, case: &str, run: &Run, (name, baseline): (&str, &Run), limit: f64) {
        self.costs(case, std::slice::from_ref(run));
        self.costs(&format!("  beside {name}"), std::slice::from_ref(baseline));
        self.at_most(
            &format!("{case}: p99"),
            run.p99,
            limit,
            "ms",
            format!("{name}: {:.1} ms", baseline.p99),
        );
    }

    /// The CPU of the hub and Postgres for each delivery must be at most `most` of the baseline's.
    pub fn cpu(&mut self, case: &str, runs: &[Run], (name, baseline): (&str, &[Run]), most: f64) {
        let [cpu, base] = [runs, baseline].map(cpu_micros).map(|[hub, postgres, _]| hub + postgres);
        let measured = format!("{cpu:.1} µs, {:.1}%", 100.0 * cpu / base);
        let (beside, target) = (format!("{name}: {base:.1} µs"), format!("≤ {:.0}%", 100.0 * most));
        self.judge(&format!("{case}: CPU"), measured, beside, target, cpu <= most * base);
    }

    /// Notes what a delivery cost, and holds the hub to the usual limit on memory.
    pub fn costs(&mut self, case: &str, runs: &[Run]) {
        self.costs_alone(case, runs);
        if let Some(peak) = peak_memory(runs) {
            self.memory(case, peak);
        }
    }

    /// For runs to which that limit does not apply.
    pub fn costs_alone(&mut self, case: &str, runs: &[Run]) {
        if let Some(seen) = runs.iter().find_map(|run| run.cut_off.as_ref()) {
            self.missed(case, format!("cut off: {seen}"));
            self.is_cut_off = true;
        }
        let [hub, postgres, bench] = cpu_micros(runs).map(|micros| format!("{micros:.1}"));
        let (rates, peak) = (|| runs.iter().map(Run::rate), peak_memory(runs));
        let of_hub = |figure| if peak.is_some() { figure } else { String::new() };
        self.costs.push([
            case.into(),
            if runs[0].is_tls { "yes" } else { "no" }.into(),
            format!("{:.0}", median(runs, Run::rate)),
            format!("{:.0}-{:.0}", rates().fold(f64::MAX, f64::min), rates().fold(0.0, f64::max)),
            format!("{:.1}", median(runs, |run| run.p50)),
            format!("{:.1}", median(runs, |run| run.p99)),
            of_hub(hub),
            of_hub(postgres),
            bench,
            of_hub(format!("{:.0}", median(runs, |run| run.used.wal / run.deliveries as f64))),
            peak.map(|peak| format!("{peak:.0}")).unwrap_or_default(),
            runs.iter().map(|run| run.duplicates).sum::<usize>().to_string(),
        ]);
    }

    /// Holds a hub to the usual limit on memory.
    pub fn memory(&mut self, case: &str, peak: f64) {
        self.peaks.push((peak, case.trim().into()));
    }

    /// Memory gets a row for the highest peak, and for every other that is over the limit.
    pub fn print(&mut self) {
        self.end_case();
        let mut peaks = std::mem::take(&mut self.peaks);
        peaks.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        for (rank, (peak, case)) in peaks.into_iter().enumerate() {
            if rank == 0 || peak > MEMORY_MIB {
                self.at_most("peak memory", peak, MEMORY_MIB, "MiB", case);
            }
        }
        let rows: Vec<_> = self.targets.iter().map(|row| row.cells(self.is_trial)).collect();
        table(["case", "measured", "beside", "target", "result"], &rows);
        let columns = [
            "per delivery",
            "TLS",
            "deliveries/s",
            "range",
            "p50 ms",
            "p99 ms",
            "hub µs",
            "Postgres µs",
            "bench µs",
            "WAL bytes",
            "peak MiB",
            "duplicates",
        ];
        table(columns, &self.costs);
    }

    /// Prints each figure that another build's report has too, beside that one.
    pub fn print_beside(&self, baseline: &Self) {
        let mut rows = Vec::new();
        for ours in &self.targets {
            let theirs = baseline.targets.iter().find(|theirs| theirs.case == ours.case);
            rows.extend(theirs.map(|theirs| compared(&ours.case, &ours.measured, &theirs.measured)));
        }
        // An indented row is what a case compares itself with, and several cases share its name.
        for ours in self.costs.iter().filter(|row| !row[0].starts_with(' ')) {
            let Some(theirs) = baseline.costs.iter().find(|theirs| theirs[0] == ours[0]) else { continue };
            for (column, name) in [(2, "deliveries/s"), (5, "p99 ms"), (6, "hub µs"), (7, "Postgres µs")] {
                rows.push(compared(&format!("{}: {name}", ours[0]), &ours[column], &theirs[column]));
            }
        }
        if !rows.is_empty() {
            table(["beside the baseline", "this build", "baseline", "ratio"], &rows);
        }
    }
}

impl Row {
    fn cells(&self, is_trial: bool) -> [String; 5] {
        let result = match self.verdict {
            Verdict::Failed => "FAILED",
            _ if is_trial => "trial",
            Verdict::Met => "met",
            Verdict::Missed => "MISSED",
        };
        [self.case.clone(), self.measured.clone(), self.beside.clone(), self.target.clone(), result.into()]
    }
}

/// A row with two figures, and the ratio of the numbers with which they begin.
fn compared(name: &str, ours: &str, theirs: &str) -> [String; 4] {
    let number = |text: &str| text.split([' ', '/']).next()?.parse::<f64>().ok();
    let ratio = number(ours).zip(number(theirs).filter(|theirs| *theirs > 0.0));
    let ratio = ratio.map(|(ours, theirs)| format!("{:.2}", ours / theirs));
    [name.into(), ours.into(), theirs.into(), ratio.unwrap_or_default()]
}

fn peak_memory(runs: &[Run]) -> Option<f64> {
    runs.iter().filter_map(|run| run.peak_memory).reduce(f64::max)
}

/// For each delivery: the hub's, Postgres' and the benchmark's own.
pub fn cpu_micros(runs: &[Run]) -> [f64; 3] {
    let parts: [fn(&Run) -> f64; 3] = [|run| run.used.hub, |run| run.used.postgres, |run| run.used.bench];
    parts.map(|part| median(runs, |run| part(run) * 1e6 / run.deliveries as f64))
}

fn bar(case: &str, runs: &[Run]) -> Bar {
    Bar { case: case.into(), rate: median(runs, Run::rate), micros: cpu_micros(runs) }
}
