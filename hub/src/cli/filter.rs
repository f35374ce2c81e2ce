//! `filter`: tries a CESQL expression on an event, with no server.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::input::read_event;
use crate::subscription::cesql::{Budget, ErrorKind, Expression, Input, Value};

#[derive(Serialize)]
struct Report<'a> {
    result: Option<Value<'a>>,
    error: Option<ErrorKind>,
}

/// An error in evaluating is an answer like any other. An expression that could not be saved also fails.
pub fn run(expression: &str, event: &Path) -> Result<()> {
    let (expression, event) = (expression.parse::<Expression>(), read_event(event, usize::MAX)?);
    let input = Input::new(&event);
    let report = match &expression {
        Ok(expression) => match expression.evaluate(&input, &mut Budget::default()) {
            Ok(value) => Report { result: Some(value), error: None },
            Err(failure) => Report { result: failure.value, error: Some(failure.kind) },
        },
        Err(error) => Report { result: Some(Value::Boolean(false)), error: Some(error.kind) },
    };
    println!("{}", serde_json::to_string(&report)?);
    expression?;
    Ok(())
}
