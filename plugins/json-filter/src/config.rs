//! Reads the config into a rule over numbered conditions.

use json_walk::{Json, Key, Kind, ParseError, Place, Pointer, Tree};
use serde::Deserialize;
use serde_json::value::RawValue;
use streaming_hub_sdk::{Error, Result, ensure};

use crate::condition::Condition;

const MAX_NESTING: usize = 32;

#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Filter {
    pub rule: Rule,
    pub conditions: Vec<Condition>,
    /// Each condition's pointer, labelled with its index.
    pub pointers: Tree<usize>,
}

pub enum Rule {
    All(Vec<Rule>),
    Any(Vec<Rule>),
    Not(Box<Rule>),
    Condition(usize),
}

impl Rule {
    pub fn holds(&self, passed: &[bool]) -> bool {
        match self {
            Self::All(rules) => rules.iter().all(|rule| rule.holds(passed)),
            Self::Any(rules) => rules.iter().any(|rule| rule.holds(passed)),
            Self::Not(rule) => !rule.holds(passed),
            Self::Condition(index) => passed[*index],
        }
    }
}

impl TryFrom<Box<RawValue>> for Filter {
    type Error = Error;

    fn try_from(config: Box<RawValue>) -> Result<Self> {
        let mut reader = Reader::default();
        let rule = reader.rule(Json::from(&*config), &Place::Root, 1).map_err(with_own_limit)?;
        Ok(Self { rule, conditions: reader.conditions, pointers: reader.pointers })
    }
}

fn too_deep(place: &Place<'_>) -> Error {
    place.error(format_args!("rules nest at most {MAX_NESTING} levels"))
}

/// The reader of JSON has a higher limit, meant for data, and meets it before the config is walked.
fn with_own_limit(error: Error) -> Error {
    match error.downcast_ref() {
        Some(ParseError::TooDeep) => too_deep(&Place::Root),
        _ => error,
    }
}

#[derive(Default)]
struct Reader {
    conditions: Vec<Condition>,
    pointers: Tree<usize>,
}

/// The fields of a rule that tests a pointer.
#[derive(Default)]
struct Test {
    pointer: Option<Pointer>,
    exists: Option<bool>,
    condition: Condition,
}

impl Reader {
    fn rule(&mut self, rule: Json<'_>, place: &Place<'_>, depth: usize) -> Result<Rule> {
        if depth > MAX_NESTING {
            return Err(too_deep(place));
        }
        if rule.kind() != Kind::Object {
            return Err(place.error("expected a rule, which is an object"));
        }
        let (mut groups, mut test, mut seen) = (Vec::new(), Test::default(), Vec::new());
        rule.for_each(|key, value| {
            let Key::Name { name, .. } = &key else { return Ok(()) };
            let place = Place::Child(place, &key);
            if seen.contains(name) {
                return Err(place.error("this field is given twice"));
            }
            seen.push(name.clone());
            match name.as_ref() {
                "all" => groups.push(Rule::All(self.rules(value, &place, depth)?)),
                "any" => groups.push(Rule::Any(self.rules(value, &place, depth)?)),
                "not" => groups.push(Rule::Not(self.rule(value, &place, depth + 1)?.into())),
                name => test.set(name, value).map_err(|error| place.error(error))?,
            }
            Ok(())
        })?;
        match groups.len() {
            0 => self.test(test).map_err(|error| place.error(error)),
            count if count == seen.len() => Ok(Rule::All(groups)),
            _ => {
                Err(place
                    .error("a pointer and its operators go inside `all`, `any` or `not`, not beside them"))
            }
        }
    }

    fn rules(&mut self, list: Json<'_>, place: &Place<'_>, depth: usize) -> Result<Vec<Rule>> {
        let mut rules = Vec::new();
        if list.kind() == Kind::Array {
            list.for_each(|key, rule| {
                rules.push(self.rule(rule, &Place::Child(place, &key), depth + 1)?);
                Ok(())
            })?;
        }
        if rules.is_empty() {
            return Err(place.error("expected an array of at least one rule"));
        }
        Ok(rules)
    }

    fn test(&mut self, Test { pointer, exists, condition }: Test) -> Result<Rule> {
        let Some(pointer) = pointer else {
            return Err(Error::msg("a rule needs `all`, `any`, `not` or `pointer`"));
        };
        let absent = exists == Some(false);
        ensure!(exists.is_some() || !condition.is_empty(), "`pointer` needs an operator, such as `eq`");
        ensure!(!absent || condition.is_empty(), "`\"exists\": false` contradicts the other operators");
        ensure!(!condition.is_contradictory(), "the operators contradict each other");

        let rule = Rule::Condition(self.conditions.len());
        self.pointers.insert(pointer, self.conditions.len());
        self.conditions.push(condition);
        Ok(if absent { Rule::Not(rule.into()) } else { rule })
    }
}

impl Test {
    fn set(&mut self, name: &str, value: Json<'_>) -> Result<()> {
        match name {
            "pointer" => {
                ensure!(value.kind() == Kind::String, "expected a string");
                self.pointer = Some(value.text().parse()?);
            }
            "exists" => {
                ensure!(value.kind() == Kind::Bool, "expected true or false");
                self.exists = Some(value.raw() == "true");
            }
            operator => self.condition.add(operator, value)?,
        }
        Ok(())
    }
}
