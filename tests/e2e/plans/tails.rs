//! A tail is read through the SQL function `tail_of`. While vacuum is held back, any other read visits every
//! dead version of the row, and no plan shows that.

use std::fs;

use hub_tests::repository;

/// What may come before the table's name: a write, a read of lane numbers alone, or a comment's backtick.
const ALLOWED: [&str; 5] = ["INSERT INTO", "UPDATE", "DELETE FROM", "SELECT lane FROM", "`"];

/// The lines that read the table itself.
fn direct_reads(source: &str) -> Vec<&str> {
    let is_direct = |line: &&str| {
        let mut before = line.match_indices("lane_tails").map(|(at, _)| line[..at].trim_end());
        before.any(|text| !ALLOWED.iter().any(|allowed| text.ends_with(allowed)))
    };
    source.lines().filter(is_direct).collect()
}

#[test]
fn every_read_of_a_tail_goes_through_tail_of() {
    assert_eq!(direct_reads("UPDATE lane_tails\nlanes JOIN lane_tails t"), ["lanes JOIN lane_tails t"]);
    let mut paths = vec![repository().join("hub/src/store")];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            assert_eq!(direct_reads(&fs::read_to_string(&path).unwrap()), [""; 0], "in {}", path.display());
        }
    }
}
