//! Makes what a receiver said fit for an error message.

use std::error::Error;

/// The outer errors only repeat the URL, whose query may hold a token.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    one_line(&causes.last().unwrap_or(error).to_string())
}

/// For text that the other side can shape, such as a certificate's names.
pub fn one_line(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(300).collect()
}
