//! A finished event's attributes. They are one buffer, so an event takes about the memory that it took on the wire.

use std::cmp::Ordering;

/// The attributes as a JSON object, which is how they are stored and sent, and where each begins in that.
#[derive(Clone, Debug)]
pub struct Packed {
    /// It has no spaces, and its members are in the order of their names. A name needs no escapes.
    json: Box<str>,
    /// Where the first letter of each name is.
    starts: Box<[u32]>,
    /// The texts that are written with escapes in `json`, by their index.
    unescaped: Box<[(usize, Box<str>)]>,
}

/// An attribute's value. A literal is a JSON number or boolean.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Text(&'a str),
    Literal(&'a str),
}

impl<'a> Value<'a> {
    pub fn text(self) -> &'a str {
        let (Self::Text(text) | Self::Literal(text)) = self;
        text
    }
}

impl Packed {
    /// The attributes must come in the order of their names. `bytes` is the length of all the names and texts.
    pub(super) fn new<'a>(
        attributes: impl ExactSizeIterator<Item = (&'a str, Value<'a>)>,
        bytes: usize,
    ) -> Self {
        let mut json = Vec::with_capacity(bytes + 6 * attributes.len() + 1);
        let mut starts = Vec::with_capacity(attributes.len());
        let mut unescaped = Vec::new();
        json.push(b'{');
        for (index, (name, value)) in attributes.enumerate() {
            json.extend_from_slice(if index == 0 { b"\"" } else { b",\"" });
            starts.push(json.len() as u32);
            json.extend_from_slice(name.as_bytes());
            json.extend_from_slice(b"\":");
            match value {
                Value::Literal(literal) => json.extend_from_slice(literal.as_bytes()),
                Value::Text(text) => {
                    let plain_end = json.len() + text.len() + 2;
                    serde_json::to_writer(&mut json, text).expect("a Vec takes any write");
                    unescaped.extend((json.len() > plain_end).then(|| (index, text.into())));
                }
            }
        }
        json.push(b'}');
        let json = String::from_utf8(json).expect("JSON is UTF-8");
        Self { json: json.into(), starts: starts.into(), unescaped: unescaped.into() }
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.value(name).map(Value::text)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values().map(|(name, value)| (name, value.text()))
    }

    /// About how much memory it takes.
    pub(super) fn size(&self) -> usize {
        let unescaped =
            self.unescaped.iter().map(|entry| size_of_val(entry) + entry.1.len().next_multiple_of(8));
        self.json.len() + size_of_val(&*self.starts) + unescaped.sum::<usize>()
    }

    pub(super) fn value(&self, name: &str) -> Option<Value<'_>> {
        let compare = |start: &u32| -> Ordering {
            self.json.as_bytes()[*start as usize..]
                .iter()
                .copied()
                .take_while(|byte| *byte != b'"')
                .cmp(name.bytes())
        };
        self.starts.binary_search_by(compare).ok().map(|index| self.value_at(index, name.len()))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = (&str, Value<'_>)> {
        self.starts.iter().enumerate().map(|(index, start)| {
            let rest = &self.json[*start as usize..];
            let length = rest.bytes().take_while(|byte| *byte != b'"').count();
            (&rest[..length], self.value_at(index, length))
        })
    }

    fn value_at(&self, index: usize, name_length: usize) -> Value<'_> {
        // A value follows `":`, and ends before `,"` or `}`.
        let start = self.starts[index] as usize + name_length + 2;
        let end = self.starts.get(index + 1).map_or(self.json.len() - 1, |next| *next as usize - 2);
        let written = &self.json[start..end];
        if !written.starts_with('"') {
            return Value::Literal(written);
        }
        match self.unescaped.binary_search_by_key(&index, |(index, _)| *index) {
            Ok(found) => Value::Text(&self.unescaped[found].1),
            Err(_) => Value::Text(&written[1..written.len() - 1]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use crate::event::Attributes;

    #[test]
    fn packing_keeps_every_attribute_and_its_json() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut word = |letters: &str, longest| {
                let letters = Vec::from_iter(letters.chars());
                String::from_iter(
                    (0..random.usize(..longest)).map(|_| letters[random.usize(..letters.len())]),
                )
            };
            let given = BTreeMap::from_iter((0..seed % 12).map(|at| {
                let value = if at % 4 == 3 { json!(at) } else { json!(word("a\"\\,:}é", 6)) };
                (format!("a{}", word("0ab", 4)), value)
            }));
            let json = serde_json::to_string(&given).unwrap();
            let packed = Attributes::from_stored(&json).unwrap().pack();

            assert_eq!(packed.json(), json);
            assert_eq!(Attributes::unpack(&packed).pack().json(), json);
            assert_eq!(packed.iter().count(), given.len());
            for name in
                ["a", "a0", "aa", "ab", "a0b", "b", ""].into_iter().chain(given.keys().map(String::as_str))
            {
                let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
                assert_eq!(packed.get(name).map(String::from), given.get(name).map(text), "{name} in {json}");
            }
        }
    }
}
