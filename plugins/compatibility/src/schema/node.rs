//! A subschema, seen through its local `$ref`s.

use std::collections::BTreeMap;

use jsonptr::Token;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::opaque;

const MAX_REFERENCES: usize = 16;

/// What an absent subschema means: anything is allowed.
static IMPLIED: Value = Value::Bool(true);

/// A value and where it is in its schema.
#[derive(Clone)]
pub struct Located<'a> {
    pub value: &'a Value,
    pub pointer: String,
}

impl<'a> Located<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, pointer: String::new() }
    }

    pub fn member(&self, name: &str) -> Option<Self> {
        let value = self.value.get(name)?;
        Some(Self { value, pointer: format!("{}/{}", self.pointer, Token::new(name).encoded()) })
    }

    pub fn members(&self) -> impl Iterator<Item = (&'a str, Self)> {
        let names = self.value.as_object().into_iter().flat_map(|members| members.keys());
        names.filter_map(|name| Some((name.as_str(), self.member(name)?)))
    }

    pub fn elements(&self) -> Vec<Self> {
        let elements = self.value.as_array().into_iter().flatten().enumerate();
        elements.map(|(index, value)| Self { value, pointer: format!("{}/{index}", self.pointer) }).collect()
    }

    /// The target of a reference of the form `#/a/b`.
    pub fn follow(reference: &Value, root: &'a Value) -> Option<Self> {
        let pointer = percent_decode_str(reference.as_str()?.strip_prefix('#')?).decode_utf8().ok()?;
        Some(Self { value: root.pointer(&pointer)?, pointer: pointer.into_owned() })
    }
}

/// The keywords that constrain a value at one place.
pub struct Node<'a> {
    /// The first schema on the way that says more than where to look.
    pub origin: Located<'a>,
    keywords: BTreeMap<&'a str, Located<'a>>,
}

impl<'a> Node<'a> {
    /// Merges in what `$ref` and an `allOf` of one lead to, as long as no keyword clashes.
    pub fn resolve(schema: &Located<'a>, root: &'a Value) -> Self {
        let mut node = Self::plain(schema.clone());
        for _ in 0..MAX_REFERENCES {
            let Some((keyword, target)) = node.indirection(root) else { break };
            let target = Self::plain(target);
            if node.keywords.len() == 1 || target.allows_nothing() {
                node = target;
            } else if target.keywords.keys().any(|k| *k != keyword && node.keywords.contains_key(k)) {
                break;
            } else {
                node.keywords.remove(keyword);
                node.keywords.extend(target.keywords);
            }
        }
        node
    }

    fn plain(origin: Located<'a>) -> Self {
        let keywords = origin.members().filter(|(name, _)| opaque::is_constraint(name)).collect();
        Self { origin, keywords }
    }

    fn indirection(&self, root: &'a Value) -> Option<(&'static str, Located<'a>)> {
        if let Some(reference) = self.value("$ref") {
            return Some(("$ref", Located::follow(reference, root)?));
        }
        let [only] = <[_; 1]>::try_from(self.get("allOf")?.elements()).ok()?;
        Some(("allOf", only))
    }

    pub fn pointer(&self) -> &str {
        &self.origin.pointer
    }

    /// Where `keyword` is, or this schema if it has none.
    pub fn pointer_to(&self, keyword: &str) -> &str {
        self.get(keyword).map_or(self.pointer(), |found| &found.pointer)
    }

    pub fn get(&self, keyword: &str) -> Option<&Located<'a>> {
        self.keywords.get(keyword)
    }

    pub fn value(&self, keyword: &str) -> Option<&'a Value> {
        self.get(keyword).map(|found| found.value)
    }

    /// The subschema under `keyword`, or one that allows anything.
    pub fn subschema(&self, keyword: &str) -> Located<'a> {
        let implied = || Located { value: &IMPLIED, pointer: self.pointer().to_owned() };
        self.get(keyword).cloned().unwrap_or_else(implied)
    }

    pub fn is_implied(&self) -> bool {
        std::ptr::eq(self.origin.value, &IMPLIED)
    }

    pub fn allows_nothing(&self) -> bool {
        self.origin.value.as_bool() == Some(false)
    }

    pub fn has_union(&self) -> bool {
        self.get("anyOf").or(self.get("oneOf")).is_some()
    }

    /// The branches of a schema that is an `anyOf` or a `oneOf` and nothing more.
    pub fn alternatives(&self) -> Option<Vec<Located<'a>>> {
        let union = self.get("anyOf").or(self.get("oneOf"))?;
        (self.keywords.len() == 1).then(|| union.elements())
    }
}
