//! What processes have used, as Linux's `/proc` tells it.

use std::fs;

/// `/proc` counts CPU time in hundredths of a second on every architecture that the hub runs on.
const TICK_SECONDS: f64 = 0.01;

/// The parent's id, and the ticks of the process with those of its children that have ended.
fn stat(pid: &str) -> Option<(i32, u64)> {
    let line = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = line.rsplit_once(") ")?.1.split(' ').collect();
    Some((fields[1].parse().ok()?, fields[11..15].iter().map(|ticks| ticks.parse::<u64>().unwrap()).sum()))
}

/// User and system time, in seconds.
pub fn cpu(pid: i32) -> f64 {
    stat(&pid.to_string()).expect("the process is running").1 as f64 * TICK_SECONDS
}

pub fn cpu_with_children(pid: i32) -> f64 {
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| stat(entry.ok()?.file_name().to_str()?));
    let children: u64 = all.filter(|(parent, _)| *parent == pid).map(|(_, ticks)| ticks).sum();
    cpu(pid) + children as f64 * TICK_SECONDS
}

pub fn own_cpu() -> f64 {
    cpu(std::process::id() as i32)
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
}

fn mebibytes(file: &str, name: &str) -> f64 {
    field(file, name).unwrap().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// In MiB.
pub fn resident(pid: i32) -> f64 {
    mebibytes(&format!("/proc/{pid}/status"), "VmRSS")
}

/// In MiB, since the process started.
pub fn peak_resident(pid: i32) -> f64 {
    mebibytes(&format!("/proc/{pid}/status"), "VmHWM")
}

/// In MiB. Memory that the processes share counts once.
pub fn memory_with_children(pid: i32) -> f64 {
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let family =
        all.filter(|other| *other == pid.to_string() || stat(other).is_some_and(|(parent, _)| parent == pid));
    let sizes = family.filter_map(|member| field(&format!("/proc/{member}/smaps_rollup"), "Pss:"));
    sizes.map(|size| size.trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0).sum()
}

pub fn machine() -> String {
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism().unwrap();
    format!("{model}, {cores} cores, {:.0} GiB", mebibytes("/proc/meminfo", "MemTotal") / 1024.0)
}
