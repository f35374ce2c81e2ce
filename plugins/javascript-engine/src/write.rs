//! Turns a JavaScript value into JSON, and keeps the text of whatever the script left as it was.
//!
//! Each value is written beside its *original*: the JSON that it was read from, or else the JSON that
//! was in its place. Otherwise this follows `JSON.stringify`, except that it refuses what that would lose.

use json_walk::Kind;
use rquickjs::{Coerced, Error, Exception, Function, Result, atom::PredefinedAtom, function::This};
use rustc_hash::FxHashMap;

use crate::{
    Json, Object, Value,
    members::{self, Name, address, class},
    read::{Member, Reader, as_float, same_value},
};

/// As deep as JSON is read.
const MAX_NESTING: usize = 128;

/// Among this many members, a search is quicker than a table.
const FEW_MEMBERS: usize = 32;

pub struct Writer {
    reader: &'static Reader,
    text: String,
    /// The addresses of the objects and arrays that are being written, outermost first.
    open: Vec<usize>,
}

impl Writer {
    pub fn json(reader: &'static Reader, value: Value, original: Option<Json>) -> Result<String> {
        let room = original.map_or(0, |original| original.raw().len() + 256);
        let mut writer = Self { reader, text: String::with_capacity(room), open: Vec::new() };
        writer.value(value, original)?;
        Ok(writer.text)
    }

    /// Returns whether the value is the same as `in_place`.
    fn value(&mut self, mut value: Value, in_place: Option<Json>) -> Result<bool> {
        let mut origin = value.as_object().and_then(|object| self.reader.origin(object));
        let mut is_decimal = false;
        if let Some(object) = value.as_object()
            && let Some(to_json) = members::get(object, self.reader.to_json)?.into_function()
        {
            is_decimal = object.is_instance_of(&self.reader.decimal);
            if !is_decimal {
                value = Function::call(&to_json, (This(value.clone()),))?;
                origin = None;
            }
        }

        let original = origin.map(|origin| origin.json).or(in_place);
        let of_kind = |kind| original.filter(|original| original.kind() == kind);
        let start = self.text.len();
        let is_same = if is_decimal || value.is_big_int() {
            let Coerced::<String>(digits) = value.get()?;
            self.text.push_str(&digits);
            of_kind(Kind::Number).is_some_and(|old| old.raw() == digits || same_value(old.raw(), &digits))
        } else if let Some(origin) = origin {
            self.container(&origin.target, origin.json.kind(), &origin.members)?
        } else if let Some(object) = value.as_object().filter(|_| !self.is_scalar(&value)) {
            if object.is_typed_array::<u8>() || object.is_array_buffer() {
                return Err(self.refuse("bytes, which JSON does not have: use their `toHex()`, or put their `toBase64()` in `data_base64`"));
            }
            let kind = if is_array(object)? { Kind::Array } else { Kind::Object };
            let old = of_kind(kind).map(|old| self.reader.members(old)).transpose()?;
            self.container(object, kind, old.as_deref().unwrap_or_default())? && old.is_some()
        } else {
            self.scalar(&value, original)?
        };

        let Some(original) = original.filter(|_| is_same) else { return Ok(false) };
        self.text.truncate(start);
        self.text.push_str(original.raw());
        Ok(in_place.is_some_and(|in_place| in_place.raw().as_ptr() == original.raw().as_ptr()))
    }

    /// Whether `JSON.stringify` writes this object as something without members.
    fn is_scalar(&self, object: &Value) -> bool {
        object.is_function() || self.reader.wrappers.iter().any(|wrapper| class(wrapper) == class(object))
    }

    /// As `value`, for what is in the place of `old`.
    fn member(&mut self, value: Value, old: Option<&Member>) -> Result<bool> {
        match old {
            Some(old) if old.value.as_ref() == Some(&value) && !old.json.is_container() => {
                self.text.push_str(old.json.raw());
                Ok(true)
            }
            _ => self.value(value, old.map(|old| old.json)),
        }
    }

    /// Writes nothing if the value is the same as the original, whose text is then used.
    fn scalar(&mut self, value: &Value, original: Option<Json>) -> Result<bool> {
        let is_same = match original {
            Some(old) if old.kind() == Kind::Number => {
                value.is_number() && value.as_number() == as_float(old.raw())
            }
            Some(old) if !old.is_container() => value.strict_eq(&self.reader.value(old)?),
            _ => false,
        };
        if value.as_float().is_some_and(|number| !number.is_finite()) {
            return Err(self.refuse("NaN or Infinity, which JSON does not have"));
        } else if !is_same {
            self.stringify(value)?;
        }
        Ok(is_same)
    }

    fn stringify(&mut self, value: &Value) -> Result<()> {
        match self.reader.ctx.json_stringify(value)? {
            Some(json) => self.text.push_str(&json.to_string()?),
            None => self.text.push_str("null"),
        }
        Ok(())
    }

    /// Returns whether its members are just the `old` ones.
    fn container(&mut self, object: &Object, kind: Kind, old: &[Member]) -> Result<bool> {
        if self.open.contains(&address(object)) {
            return Err(self.refuse("a value that contains itself"));
        } else if self.open.len() == MAX_NESTING {
            return Err(self.refuse("a value that nests deeper than 128 levels"));
        }
        self.open.push(address(object));
        let is_same = if kind == Kind::Array { self.array(object, old)? } else { self.object(object, old)? };
        self.open.pop();
        Ok(is_same)
    }

    fn array(&mut self, array: &Object, old: &[Member]) -> Result<bool> {
        let length = array.get::<_, f64>(PredefinedAtom::Length)? as usize;
        let mut is_same = old.len() == length;
        self.text.push('[');
        for index in 0..length {
            if index > 0 {
                self.text.push(',');
            }
            is_same &= self.member(members::get(array, Name::of_index(index))?, old.get(index))?;
        }
        self.text.push(']');
        Ok(is_same)
    }

    fn object(&mut self, object: &Object, old: &[Member]) -> Result<bool> {
        let members = self.members_to_write(object, old)?;
        let mut is_same = members.len() == old.len();
        self.text.push('{');
        for (index, (place, name, value)) in members.into_iter().enumerate() {
            if index > 0 {
                self.text.push(',');
            }
            let old = old.get(place);
            match old {
                Some(old) => self.text.push_str(old.spelling),
                None => self.stringify(&name.to_value(&self.reader.ctx))?,
            }
            self.text.push(':');
            match old {
                // It is still unread.
                Some(old) if value.is_undefined() => self.text.push_str(old.json.raw()),
                _ => is_same &= self.member(value, old)?,
            }
        }
        self.text.push('}');
        Ok(is_same)
    }

    /// Each with its place among the `old` ones, and in that order. New members go last.
    fn members_to_write(&self, object: &Object, old: &[Member]) -> Result<Vec<(usize, Name, Value)>> {
        // Of members with one name a script sees only the last, so the others must not get past it.
        let table = (old.len() > FEW_MEMBERS)
            .then(|| FxHashMap::from_iter(old.iter().enumerate().map(|(at, member)| (member.name, at))));
        let place = |name| match &table {
            Some(table) => table.get(&name).copied(),
            None => old.iter().rposition(|member| member.name == name),
        };

        let names = members::names(object)?;
        let mut members = Vec::with_capacity(names.len());
        for name in names {
            let value = members::get(object, name)?;
            let is_written = if value.is_undefined() {
                self.reader.is_unread(object, name)
            } else if value.is_object() && value.is_function() {
                value.as_object().is_some_and(|function| function.contains_key("toJSON").unwrap_or_default())
            } else {
                !value.is_symbol()
            };
            if is_written {
                members.push((place(name).unwrap_or(usize::MAX), name, value));
            }
        }
        if members.is_empty()
            && let Some(class) = object.get::<_, Value>(PredefinedAtom::SymbolToStringTag)?.as_string()
        {
            return Err(self.refuse(&format!("a {}, which JSON does not have", class.to_string()?)));
        }
        members.sort_by_key(|(place, ..)| *place);
        Ok(members)
    }

    fn refuse(&self, what: &str) -> Error {
        Exception::throw_type(&self.reader.ctx, &format!("it returned {what}"))
    }
}

/// As `Array.isArray`, which looks through a proxy.
fn is_array(object: &Object) -> Result<bool> {
    match object.as_proxy() {
        Some(proxy) => is_array(&proxy.target()?),
        None => Ok(object.is_array()),
    }
}
