//! Runs a program against an event. Steps only go forward, so each runs at most once.

use std::{cell::OnceCell, collections::BTreeMap};

use serde_json::value::RawValue;

use super::{
    ErrorKind, EvalError, Value, WorkBudget,
    program::{Operator, Program, Step},
};
use crate::event::Event;

/// An event as filters read it. It is made once, and shared by all the subscriptions' filters.
pub struct FilterInput<'a> {
    pub event: &'a Event,
    /// The attributes as JSON, read only when a value's type is in doubt.
    json: OnceCell<BTreeMap<&'a str, &'a RawValue>>,
}

impl<'a> FilterInput<'a> {
    pub fn new(event: &'a Event) -> Self {
        Self { event, json: OnceCell::new() }
    }

    /// A header is always a String.
    fn attribute(&self, name: &str) -> Option<Value<'a>> {
        let text = self.event.get(name)?;
        let typed = match text {
            "true" | "false" => Some(Value::Boolean(text == "true")),
            _ if text.bytes().all(|byte| b"0123456789+-.eE".contains(&byte)) => {
                Some(text.parse().map_or(Value::Number(text), Value::Integer))
            }
            _ => None,
        };
        let is_unquoted = |_: &Value| {
            let read = || serde_json::from_str(self.event.attributes_json()).unwrap_or_default();
            self.json.get_or_init(read).get(name).is_some_and(|raw| !raw.get().starts_with('"'))
        };
        Some(typed.filter(is_unquoted).unwrap_or(Value::Text(text.into())))
    }
}

/// If it fails, the error always has a value.
pub fn run<'a>(
    program: &'a Program,
    input: &'a FilterInput,
    budget: &mut WorkBudget,
) -> Result<Value<'a>, EvalError<'a>> {
    let mut machine = Machine { program, input, budget, stack: Vec::new(), next: 0 };
    while let Some(step) = program.steps.get(machine.next) {
        machine.next += 1;
        match machine.perform(*step) {
            Ok(value) => machine.stack.push(value),
            Err(EvalError { kind, value }) => {
                // Whatever takes a failed operand gives the zero of its own type, and so on outwards.
                let own = value.filter(|_| machine.next == program.steps.len());
                return Err(EvalError { kind, value: Some(own.unwrap_or_else(|| program.zero())) });
            }
        }
    }
    Ok(machine.pop())
}

struct Machine<'a, 'event, 'run> {
    program: &'a Program,
    input: &'a FilterInput<'event>,
    budget: &'run mut WorkBudget,
    stack: Vec<Value<'a>>,
    next: usize,
}

impl<'a> Machine<'a, '_, '_> {
    fn pop(&mut self) -> Value<'a> {
        self.stack.pop().expect("the parser puts operands before their step")
    }

    fn pop_many(&mut self, count: u16) -> Vec<Value<'a>> {
        self.stack.split_off(self.stack.len() - usize::from(count))
    }

    fn perform(&mut self, step: Step) -> Result<Value<'a>, EvalError<'a>> {
        let program = self.program;
        Ok(match step {
            Step::Boolean(value) => Value::Boolean(value),
            Step::Integer(value) => Value::Integer(value),
            Step::Number(text) => Value::Number(program.text(text)),
            Step::Text(text) => Value::Text(program.text(text).into()),
            Step::Attribute(name) => {
                self.input.attribute(program.text(name)).ok_or(ErrorKind::MissingAttribute)?
            }
            Step::Exists(name) => Value::Boolean(self.input.event.get(program.text(name)).is_some()),
            Step::Not => {
                // The test kit has NOT refuse an integer, which any other operator casts. A failed cast
                // gives false, and NOT still negates that.
                let operand = Some(self.pop()).filter(|operand| !matches!(operand, Value::Integer(_)));
                let refusal = EvalError { kind: ErrorKind::Cast, value: Some(Value::Boolean(true)) };
                Value::Boolean(!operand.and_then(|operand| operand.boolean().ok()).ok_or(refusal)?)
            }
            Step::Negate => {
                Value::Integer(self.pop().integer(self.budget)?.checked_neg().ok_or(ErrorKind::Math)?)
            }
            Step::Binary(operator) => {
                let (right, left) = (self.pop(), self.pop());
                binary(operator, &left, &right, self.budget)?
            }
            Step::Shortcut { when, to } => {
                let left = self.pop().boolean()?;
                if left == when {
                    self.next = to.into();
                }
                Value::Boolean(left)
            }
            Step::Like { pattern, negated } => {
                let (operand, pattern) = (self.pop(), &program.patterns[usize::from(pattern)]);
                let text = operand.text();
                self.budget.spend(text.len() * pattern.passes)?;
                Value::Boolean(pattern.matches(&text) != negated)
            }
            Step::In { items, negated } => {
                // A set has no order, so an item that cannot be cast is an error wherever it stands.
                let (items, operand, mut found) = (self.pop_many(items), self.pop(), false);
                for item in &items {
                    found |= operand.equals(item, self.budget)?;
                }
                Value::Boolean(found != negated)
            }
            Step::Call { function, arguments } => function.call(&self.pop_many(arguments), self.budget)?,
        })
    }
}

fn binary(
    operator: Operator,
    left: &Value,
    right: &Value,
    budget: &mut WorkBudget,
) -> Result<Value<'static>, ErrorKind> {
    let mut math = |apply: fn(i32, i32) -> Option<i32>| {
        apply(left.integer(budget)?, right.integer(budget)?).map(Value::Integer).ok_or(ErrorKind::Math)
    };
    Ok(Value::Boolean(match operator {
        Operator::And => left.boolean()? & right.boolean()?,
        Operator::Or => left.boolean()? | right.boolean()?,
        Operator::Xor => left.boolean()? ^ right.boolean()?,
        // The right side decides the type.
        Operator::Equal => right.equals(left, budget)?,
        Operator::NotEqual => !right.equals(left, budget)?,
        Operator::Less => left.compare(right, budget)?.is_lt(),
        Operator::LessOrEqual => left.compare(right, budget)?.is_le(),
        Operator::Greater => left.compare(right, budget)?.is_gt(),
        Operator::GreaterOrEqual => left.compare(right, budget)?.is_ge(),
        Operator::Add => return math(i32::checked_add),
        Operator::Subtract => return math(i32::checked_sub),
        Operator::Multiply => return math(i32::checked_mul),
        Operator::Divide => return math(i32::checked_div),
        Operator::Remainder => return math(|left, right| (right != 0).then(|| left.wrapping_rem(right))),
    }))
}
