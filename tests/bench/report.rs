//! The two tables that are printed: figures against their targets, and what a delivery cost.

use crate::{chart::Bar, rig::Run};

const MEMORY_MIB: f64 = 256.0;

pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<f64> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

#[derive(Default)]
pub struct Report {
    targets: Vec<[String; 5]>,
    costs: Vec<[String; 9]>,
    pub bars: Vec<Bar>,
    /// The highest of any hub, and where it was.
    peak_memory: (f64, String),
}

impl Report {
    fn judge(&mut self, case: &str, measured: String, beside: String, target: String, is_met: bool) {
        let row = [case.into(), measured, beside, target, if is_met { "met" } else { "MISSED" }.into()];
        eprintln!("  {}", row.join("  "));
        self.targets.push(row);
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

    /// The rate of `runs` must be at least `least` of the baseline's. Notes the costs of both.
    pub fn share(&mut self, case: &str, runs: &[Run], (name, baseline): (&str, &[Run]), least: f64) {
        let (rate, base) = (median(runs, Run::rate), median(baseline, Run::rate));
        let measured = format!("{rate:.0}/s, {:.1}%", 100.0 * rate / base);
        let target = format!("≥ {:.0}%", 100.0 * least);
        self.judge(case, measured, format!("{name}: {base:.0}/s"), target, rate >= least * base);
        self.costs(case, runs);
        self.costs(&format!("  beside {name}"), baseline);
        if self.bars.is_empty() {
            self.bars.push(bar(name, baseline));
        }
        self.bars.push(bar(case, runs));
    }

    /// The CPU of the hub and Postgres for each delivery must be at most `most` of the other build's.
    pub fn cheaper(&mut self, case: &str, runs: &[Run], other: &[Run], most: f64) {
        let [cpu, base] = [runs, other].map(cpu_micros).map(|[hub, postgres, _]| hub + postgres);
        let measured = format!("{cpu:.1} µs, {:.1}%", 100.0 * cpu / base);
        let (beside, target) = (format!("baseline: {base:.1} µs"), format!("≤ {:.0}%", 100.0 * most));
        self.judge(&format!("{case}: CPU"), measured, beside, target, cpu <= most * base);
        self.costs("  beside baseline", other);
    }

    pub fn costs(&mut self, case: &str, runs: &[Run]) {
        let [hub, postgres, bench] = cpu_micros(runs).map(|micros| format!("{micros:.1}"));
        let rates = || runs.iter().map(Run::rate);
        let peak = runs.iter().filter_map(|run| run.peak_memory).reduce(f64::max);
        let of_hub = |figure| if peak.is_some() { figure } else { String::new() };
        self.costs.push([
            case.into(),
            format!("{:.0}", median(runs, Run::rate)),
            format!("{:.0}-{:.0}", rates().fold(f64::MAX, f64::min), rates().fold(0.0, f64::max)),
            of_hub(hub),
            of_hub(postgres),
            bench,
            of_hub(format!("{:.0}", median(runs, |run| run.used.wal / run.deliveries as f64))),
            peak.map(|peak| format!("{peak:.0}")).unwrap_or_default(),
            runs.iter().map(|run| run.duplicates).sum::<usize>().to_string(),
        ]);
        if let Some(peak) = peak.filter(|peak| *peak > self.peak_memory.0) {
            self.peak_memory = (peak, case.trim().into());
        }
    }

    pub fn print(&mut self) {
        if let (peak @ 1.0.., case) = self.peak_memory.clone() {
            self.at_most("peak memory", peak, MEMORY_MIB, "MiB", format!("in {case}"));
        }
        table(["case", "measured", "beside", "target", "result"], &self.targets);
        let columns = [
            "per delivery",
            "deliveries/s",
            "range",
            "hub µs",
            "Postgres µs",
            "bench µs",
            "WAL bytes",
            "peak MiB",
            "duplicates",
        ];
        table(columns, &self.costs);
    }
}

/// For each delivery: the hub's, Postgres' and the benchmark's own.
fn cpu_micros(runs: &[Run]) -> [f64; 3] {
    let parts: [fn(&Run) -> f64; 3] = [|run| run.used.hub, |run| run.used.postgres, |run| run.used.bench];
    parts.map(|part| median(runs, |run| part(run) * 1e6 / run.deliveries as f64))
}

fn bar(case: &str, runs: &[Run]) -> Bar {
    Bar { case: case.into(), rate: median(runs, Run::rate), micros: cpu_micros(runs) }
}

/// In Markdown.
fn table<const N: usize>(columns: [&str; N], rows: &[[String; N]]) {
    if rows.is_empty() {
        return;
    }
    let head = columns.map(String::from);
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter().chain([&head]).map(|row| row[at].chars().count()).max().unwrap()
    });
    println!();
    for row in [&head, &widths.map(|width| "-".repeat(width))].into_iter().chain(rows) {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}
