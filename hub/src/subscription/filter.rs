//! The filter dialects of the CloudEvents Subscriptions specification.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use utoipa::ToSchema;

use super::{
    InputError,
    cesql::{Cost, ErrorKind, Expression, FilterInput, MAX_NESTING, Value, WorkBudget},
};

const DIALECTS: &str = "exact, prefix, suffix, all, any, not or sql";

/// A condition on an event's attributes: an object with one member, named for its dialect.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(no_recursion)]
pub enum Filter {
    /// Each attribute equals its text.
    #[schema(value_type = BTreeMap<String, String>)]
    Exact(Texts),
    /// Each attribute begins with its text.
    #[schema(value_type = BTreeMap<String, String>)]
    Prefix(Texts),
    /// Each attribute ends with its text.
    #[schema(value_type = BTreeMap<String, String>)]
    Suffix(Texts),
    /// Every one holds.
    All(Vec<Filter>),
    /// At least one holds.
    Any(Vec<Filter>),
    /// It does not hold.
    Not(Box<Filter>),
    /// A CloudEvents SQL expression gives true, with no error.
    #[schema(value_type = String)]
    Sql(Expression),
}

/// Attribute names, each with the text to compare.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Texts(BTreeMap<String, String>);

/// An expression could not be evaluated on an event, and so counted as false.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the filter `{:.200}` failed: {cause}", expression.source())]
pub struct FilterError {
    expression: Expression,
    cause: &'static str,
}

/// An expression as it was written, and any other filter as JSON.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::json!(self);
        f.pad(&json["sql"].as_str().map_or(json.to_string(), String::from))
    }
}

impl Filter {
    /// Whether an event passes a subscription's filters, and the first error on the way. They share one budget.
    /// If it runs out the answer is unknown, so the event does not match, even under a `not`.
    pub fn all_hold(filters: &[Self], input: &FilterInput) -> (bool, Option<FilterError>) {
        let (mut budget, mut error) = (WorkBudget::default(), None);
        let holds = filters.iter().all(|filter| filter.holds(input, &mut budget, &mut error));
        (holds && !budget.is_overdrawn(), error)
    }

    /// Refuses an expression whose meaning depends on the order in which `AND`, `OR` and `XOR` are read. One that
    /// is among the `stored` filters is let be.
    pub fn check_new(filters: &[Self], stored: &[Self]) -> Result<(), InputError> {
        let stored = Vec::from_iter(stored.iter().flat_map(Self::expressions));
        for (at, filter) in filters.iter().enumerate() {
            let mut new = filter.expressions().into_iter().filter(|expression| !stored.contains(expression));
            if let Some(advice) = new.find_map(Expression::ambiguity) {
                let member = if matches!(filter, Self::Sql(_)) { ".sql" } else { "" };
                return Err(InputError::invalid(format!("filters[{at}]{member}"), advice));
            }
        }
        Ok(())
    }

    /// The attributes that it looks at.
    pub fn attributes(&self) -> Vec<&str> {
        match self {
            Self::Exact(Texts(texts)) | Self::Prefix(Texts(texts)) | Self::Suffix(Texts(texts)) => {
                texts.keys().map(String::as_str).collect()
            }
            Self::All(filters) | Self::Any(filters) => filters.iter().flat_map(Self::attributes).collect(),
            Self::Not(filter) => filter.attributes(),
            Self::Sql(expression) => expression.attributes().collect(),
        }
    }

    fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Exact(_) | Self::Prefix(_) | Self::Suffix(_) => Vec::new(),
            Self::All(filters) | Self::Any(filters) => filters.iter().flat_map(Self::expressions).collect(),
            Self::Not(filter) => filter.expressions(),
            Self::Sql(expression) => vec![expression],
        }
    }

    /// The attributes, each with its text, that every event which passes these filters has.
    pub(super) fn required(filters: &[Self]) -> Vec<(&str, &str)> {
        let required = filters.iter().flat_map(|filter| match filter {
            Self::Exact(Texts(texts)) => texts.iter().map(|(name, text)| (&**name, &**text)).collect(),
            Self::All(filters) => Self::required(filters),
            _ => Vec::new(),
        });
        required.collect()
    }

    pub(super) fn cost(&self) -> Cost {
        match self {
            Self::Exact(Texts(texts)) | Self::Prefix(Texts(texts)) | Self::Suffix(Texts(texts)) => {
                texts.values().map(|text| Cost::fixed(25.0 + text.len() as f64 / 16.0)).sum()
            }
            Self::All(filters) | Self::Any(filters) => filters.iter().map(Self::cost).sum(),
            Self::Not(filter) => filter.cost(),
            Self::Sql(expression) => expression.cost(),
        }
    }

    fn holds(&self, input: &FilterInput, budget: &mut WorkBudget, error: &mut Option<FilterError>) -> bool {
        let each = |Texts(texts): &Texts, fits: fn(&str, &str) -> bool| {
            texts.iter().all(|(name, text)| input.event.get(name).is_some_and(|value| fits(value, text)))
        };
        match self {
            Self::Exact(texts) => each(texts, |value, text| value == text),
            Self::Prefix(texts) => each(texts, |value, text| value.starts_with(text)),
            Self::Suffix(texts) => each(texts, |value, text| value.ends_with(text)),
            Self::All(filters) => filters.iter().all(|filter| filter.holds(input, budget, error)),
            Self::Any(filters) => filters.iter().any(|filter| filter.holds(input, budget, error)),
            Self::Not(filter) => !filter.holds(input, budget, error),
            Self::Sql(expression) => {
                let cause = match expression.evaluate(input, budget) {
                    Ok(Value::Boolean(holds)) => return holds,
                    Ok(_) => {
                        "it gives a text or a number, and not true or false: compare that with something"
                    }
                    // Events of several shapes pass one filter, so an attribute that is missing is no fault.
                    Err(failure) if failure.kind == ErrorKind::MissingAttribute => return false,
                    Err(failure) => failure.kind.describe(),
                };
                error.get_or_insert_with(|| FilterError { expression: expression.clone(), cause });
                false
            }
        }
    }
}

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        FilterSeed(1).deserialize(deserializer)
    }
}

/// Reads a filter at this depth, so that one too deep is refused before it is descended into.
struct FilterSeed(usize);

/// Reads a list of filters at this depth.
struct ListSeed(usize);

impl<'de> DeserializeSeed<'de> for FilterSeed {
    type Value = Filter;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Filter, D::Error> {
        if self.0 > MAX_NESTING {
            return Err(Error::custom(format!("filter nesting may be {MAX_NESTING} levels at most")));
        }
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for FilterSeed {
    type Value = Filter;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "an object with one of {DIALECTS}")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Filter, A::Error> {
        let Some(dialect) = map.next_key::<String>()? else {
            return Err(Error::custom(format!("needs one of {DIALECTS}")));
        };
        let filter = match &*dialect.trim().to_ascii_lowercase() {
            "exact" => Filter::Exact(map.next_value()?),
            "prefix" => Filter::Prefix(map.next_value()?),
            "suffix" => Filter::Suffix(map.next_value()?),
            "all" => Filter::All(map.next_value_seed(ListSeed(self.0 + 1))?),
            "any" => Filter::Any(map.next_value_seed(ListSeed(self.0 + 1))?),
            "not" => Filter::Not(map.next_value_seed(FilterSeed(self.0 + 1))?.into()),
            "sql" => Filter::Sql(map.next_value()?),
            _ => return Err(Error::custom(format!("unknown dialect {dialect:?}: use {DIALECTS}"))),
        };
        match map.next_key::<String>()? {
            Some(_) => Err(Error::custom("a filter has one dialect: put several in a list, or under `all`")),
            None => Ok(filter),
        }
    }
}

impl<'de> DeserializeSeed<'de> for ListSeed {
    type Value = Vec<Filter>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Vec<Filter>, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for ListSeed {
    type Value = Vec<Filter>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of filters")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<Filter>, A::Error> {
        let filters = std::iter::from_fn(|| items.next_element_seed(FilterSeed(self.0)).transpose());
        let filters = filters.collect::<Result<Vec<_>, _>>()?;
        if filters.is_empty() { Err(Error::custom("needs at least one filter")) } else { Ok(filters) }
    }
}

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut texts = BTreeMap::new();
        for (typed, text) in BTreeMap::<String, String>::deserialize(deserializer)? {
            let name = typed.trim().to_ascii_lowercase();
            let problem = if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                "is not an attribute name: use letters and digits only"
            } else if name == "data" {
                "is not an attribute: a match plugin can read the data"
            } else if text.is_empty() {
                "needs a text that is not empty"
            } else if text.contains(char::is_control) {
                "has a control character in its text, which no attribute has"
            } else if texts.insert(name, text).is_some() {
                "is named twice"
            } else {
                continue;
            };
            return Err(Error::custom(format!("{typed:?} {problem}")));
        }
        if texts.is_empty() { Err(Error::custom("needs at least one attribute")) } else { Ok(Self(texts)) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::testing::event;

    #[test]
    fn each_dialect_decides_as_specified() {
        let long = "a".repeat(60_000);
        let event = event(&[("subject", "br-42"), ("urgent", "true"), ("long", &long)]);
        let (yes, no) = (json!({"exact": {"id": "1"}}), json!({"exact": {"id": "2"}}));
        let costly = json!({"sql": "long LIKE '%a%'"});
        for (filters, expected) in [
            (json!([]), true),
            (json!([yes, no]), false),
            (json!([{" Exact": {"Subject ": "br-42", "type": "t"}}]), true),
            (json!([{"exact": {"subject": "BR-42"}}]), false),
            (json!([{"exact": {"subject": "br-42", "absent": "x"}}]), false),
            (json!([{"prefix": {"subject": "br-"}}, {"suffix": {"subject": "42"}}]), true),
            (json!([{"any": [{"prefix": {"subject": "42"}}, {"suffix": {"subject": "br"}}]}]), false),
            (json!([{"all": [yes, {"any": [no, yes]}, {"not": no}]}]), true),
            (json!([{"all": [yes, no]}]), false),
            (json!([{"sql": "urgent"}]), false),
            (json!([{"sql": "NOT 10"}]), false),
            (json!([{"any": [{"sql": "absent = 1"}, yes]}]), true),
            (json!([{"not": {"sql": "absent = 1"}}]), true),
            (json!(vec![&costly; 17]), true),
            (json!(vec![&costly; 18]), false),
            (json!([{"not": {"all": vec![&costly; 18]}}]), false),
        ] {
            let parsed: Vec<Filter> = serde_json::from_value(filters.clone()).unwrap();
            assert_eq!(Filter::all_hold(&parsed, &FilterInput::new(&event)).0, expected, "{filters}");
            assert_eq!(serde_json::from_value::<Vec<Filter>>(json!(parsed)).unwrap(), parsed);
        }
    }

    #[test]
    fn the_schema_refers_to_itself_and_ends() {
        Filter::schemas(&mut Vec::new());
        let schema = json!(<Filter as utoipa::PartialSchema>::schema());
        assert_eq!(schema["oneOf"][5]["properties"]["not"]["$ref"], "#/components/schemas/Filter");
        assert_eq!(schema["oneOf"][6]["properties"]["sql"]["type"], "string");
    }
}
