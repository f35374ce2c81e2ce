//! The built-in functions. Lengths and positions count characters.

use super::{ErrorKind, EvalError, Value, WorkBudget};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Abs,
    Bool,
    Concat,
    ConcatWs,
    Int,
    Left,
    Length,
    Lower,
    Right,
    String,
    Substring,
    Trim,
    Upper,
}

/// With the least and the most arguments of each.
const FUNCTIONS: [(&str, Function, u16, u16); 13] = [
    ("ABS", Function::Abs, 1, 1),
    ("BOOL", Function::Bool, 1, 1),
    ("CONCAT", Function::Concat, 0, u16::MAX),
    ("CONCAT_WS", Function::ConcatWs, 1, u16::MAX),
    ("INT", Function::Int, 1, 1),
    ("LEFT", Function::Left, 2, 2),
    ("LENGTH", Function::Length, 1, 1),
    ("LOWER", Function::Lower, 1, 1),
    ("RIGHT", Function::Right, 2, 2),
    ("STRING", Function::String, 1, 1),
    ("SUBSTRING", Function::Substring, 2, 3),
    ("TRIM", Function::Trim, 1, 1),
    ("UPPER", Function::Upper, 1, 1),
];

impl Function {
    pub fn find(name: &str, arguments: u16) -> Result<Self, String> {
        let Some(&(name, function, least, most)) =
            FUNCTIONS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name))
        else {
            let known = FUNCTIONS.map(|(name, ..)| name).join(", ");
            return Err(format!("unknown function `{name:.40}`; expected one of {known}"));
        };
        let wanted = match (least, most) {
            _ if (least..=most).contains(&arguments) => return Ok(function),
            (1, 1) => "1 argument".into(),
            (_, u16::MAX) => format!("{least} or more arguments"),
            _ if least == most => format!("{least} arguments"),
            _ => format!("{least} or {most} arguments"),
        };
        Err(format!("{name} takes {wanted}, not {arguments}"))
    }

    pub fn zero(self) -> Value<'static> {
        match self {
            Self::Bool => Value::Boolean(false),
            Self::Abs | Self::Int | Self::Length => Value::Integer(0),
            _ => Value::Text("".into()),
        }
    }

    /// [`Self::find`] has checked the number of arguments.
    pub fn call(
        self,
        arguments: &[Value],
        budget: &mut WorkBudget,
    ) -> Result<Value<'static>, EvalError<'static>> {
        let text = match self {
            Self::Bool => return Ok(Value::Boolean(arguments[0].boolean()?)),
            Self::Int => return Ok(Value::Integer(arguments[0].integer(budget)?)),
            Self::Abs => {
                let overflow = EvalError { kind: ErrorKind::Math, value: Some(Value::Integer(i32::MAX)) };
                return arguments[0].integer(budget)?.checked_abs().map(Value::Integer).ok_or(overflow);
            }
            Self::Length => return Ok(Value::Integer(read(&arguments[0], budget)?.chars().count() as i32)),
            Self::Concat => join("", arguments, budget)?,
            Self::ConcatWs => join(&arguments[0].text(), &arguments[1..], budget)?,
            Self::String => read(&arguments[0], budget)?.into_owned(),
            Self::Lower => read(&arguments[0], budget)?.to_lowercase(),
            Self::Upper => read(&arguments[0], budget)?.to_uppercase(),
            Self::Trim => read(&arguments[0], budget)?.trim().to_owned(),
            Self::Left | Self::Right => {
                let text = read(&arguments[0], budget)?;
                let Ok(count) = usize::try_from(arguments[1].integer(budget)?) else {
                    let value = Some(Value::Text(text.into_owned().into()));
                    return Err(EvalError { kind: ErrorKind::FunctionEvaluation, value });
                };
                let skipped = if self == Self::Left { 0 } else { text.chars().count().saturating_sub(count) };
                text.chars().skip(skipped).take(count).collect()
            }
            Self::Substring => {
                let (text, position) = (read(&arguments[0], budget)?, arguments[1].integer(budget)?);
                let count = arguments.get(2).map_or(Ok(i32::MAX), |count| count.integer(budget))?;
                substring(&text, position, count).ok_or(ErrorKind::FunctionEvaluation)?
            }
        };
        Ok(Value::Text(text.into()))
    }
}

fn read<'a>(value: &'a Value, budget: &mut WorkBudget) -> Result<std::borrow::Cow<'a, str>, ErrorKind> {
    let text = value.text();
    budget.spend(text.len()).map(|()| text)
}

fn join(delimiter: &str, values: &[Value], budget: &mut WorkBudget) -> Result<String, ErrorKind> {
    budget.spend(delimiter.len() * values.len().saturating_sub(1))?;
    Ok(values.iter().map(|value| read(value, budget)).collect::<Result<Vec<_>, _>>()?.join(delimiter))
}

/// Position 1 is the first character, and -1 the last.
fn substring(text: &str, position: i32, count: i32) -> Option<String> {
    let (distance, count) = (position.unsigned_abs() as usize, usize::try_from(count).ok()?);
    let from_end = text.chars().count().checked_sub(distance)?;
    Some(text.chars().skip(if position > 0 { distance - 1 } else { from_end }).take(count).collect())
}
