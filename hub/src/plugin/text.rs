//! Text that a plugin wrote.

const LONGEST_MESSAGE: usize = 1024;

/// Short, and safe to store, log and show.
pub fn one_line(text: &str) -> String {
    text.trim().chars().take(LONGEST_MESSAGE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
