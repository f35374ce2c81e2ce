//! `filter`: tries a CESQL expression on an event, with no server.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::input::read_event;
use crate::subscription::cesql::{ErrorKind, Expression, FilterInput, Value, WorkBudget};

#[derive(Serialize)]
struct Evaluation<'a> {
    result: Option<Value<'a>>,
    error: Option<ErrorKind>,
}

/// An error during evaluation is printed as the result. A syntax error is printed too, and fails the command.
pub fn run(expression: &str, event: &Path) -> Result<()> {
    let (expression, event) = (expression.parse::<Expression>(), read_event(event, usize::MAX)?);
    let input = FilterInput::new(&event);
    let report = match &expression {
        Ok(expression) => match expression.evaluate(&input, &mut WorkBudget::default()) {
            Ok(value) => Evaluation { result: Some(value), error: None },
            Err(failure) => Evaluation { result: failure.value, error: Some(failure.kind) },
        },
        Err(error) => Evaluation { result: Some(Value::Boolean(false)), error: Some(error.kind) },
    };
    println!("{}", serde_json::to_string(&report)?);
    if let Some(advice) = expression?.ambiguity() {
        eprintln!("Warning: a subscription would refuse this expression. It {advice}");
    }
    Ok(())
}
