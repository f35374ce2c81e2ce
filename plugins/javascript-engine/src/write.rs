//! Turns a JavaScript value into JSON, and keeps the text of whatever the script left as it was.
//!
//! Each value is written beside its *original*: the JSON that it was read from, or else the JSON that
//! was in its place. Otherwise this follows `JSON.stringify`, except that it refuses what that would lose.

use std::{borrow::Cow, collections::HashMap};

use json_walk::{Json, Key, Kind};
use rquickjs::{
    Array, Coerced, Error, Exception, Function, Object, Result, Value, atom::PredefinedAtom, function::This,
};

use crate::read::{Reader, as_float, children, same_value};

/// As deep as JSON is read.
const MAX_NESTING: usize = 128;

pub struct Writer<'r, 'js, 'a> {
    reader: &'r Reader<'js, 'a>,
    text: String,
    /// The objects and arrays that are being written, outermost first.
    open: Vec<Value<'js>>,
}

impl<'r, 'js, 'a> Writer<'r, 'js, 'a> {
    pub fn json(
        reader: &'r Reader<'js, 'a>,
        value: Value<'js>,
        original: Option<Json<'a>>,
    ) -> Result<String> {
        let mut writer = Self { reader, text: String::new(), open: Vec::new() };
        writer.value(value, original)?;
        Ok(writer.text)
    }

    /// Returns whether the value is the same as `in_place`.
    fn value(&mut self, mut value: Value<'js>, in_place: Option<Json<'a>>) -> Result<bool> {
        let origin =
            self.reader.origins.as_ref().filter(|_| value.is_object()).and_then(|all| all.get(&value));
        let (original, start) = (origin.copied().or(in_place), self.text.len());
        let is_decimal = value.as_object().is_some_and(|object| object.is_instance_of(&self.reader.decimal));
        if let Some(object) = value.as_object().filter(|_| !is_decimal)
            && let Some(to_json) = object.get::<_, Value>("toJSON")?.into_function()
        {
            value = Function::call(&to_json, (This(value.clone()),))?;
        }
        let of_kind = |kind| original.filter(|original| original.kind() == kind);
        let is_same = if is_decimal || value.is_big_int() {
            let Coerced::<String>(digits) = value.get()?;
            self.text.push_str(&digits);
            of_kind(Kind::Number).is_some_and(|old| old.raw() == digits || same_value(old.raw(), &digits))
        } else if let Some(array) = value.as_array() {
            self.nested(&value, |writer| writer.array(array, of_kind(Kind::Array)))?
        } else if let Some(object) = value.as_object().filter(|_| !value.is_function()) {
            self.nested(&value, |writer| writer.object(object, of_kind(Kind::Object)))?
        } else {
            self.scalar(&value, original)?
        };
        let Some(original) = original.filter(|_| is_same) else { return Ok(false) };
        self.text.truncate(start);
        self.text.push_str(original.raw());
        Ok(in_place.is_some_and(|in_place| in_place.raw().as_ptr() == original.raw().as_ptr()))
    }

    /// Writes nothing if the value is the same as the original, whose text is then used.
    fn scalar(&mut self, value: &Value<'js>, original: Option<Json<'a>>) -> Result<bool> {
        let is_same = original.is_some_and(|old| match old.kind() {
            Kind::Null => value.is_null(),
            Kind::Bool => value.as_bool() == Some(old.raw() == "true"),
            Kind::Number => value.is_number() && value.as_number() == as_float(old.raw()),
            Kind::String => {
                value.as_string().is_some_and(|new| new.to_string().is_ok_and(|new| new == old.text()))
            }
            Kind::Array | Kind::Object => false,
        });
        if value.as_float().is_some_and(|number| !number.is_finite()) {
            return Err(self.refuse("NaN or Infinity, which JSON does not have"));
        } else if !is_same {
            let json = self.reader.ctx.json_stringify(value)?;
            self.text.push_str(&json.map_or(Ok("null".into()), |json| json.to_string())?);
        }
        Ok(is_same)
    }

    fn nested(&mut self, value: &Value<'js>, write: impl FnOnce(&mut Self) -> Result<bool>) -> Result<bool> {
        if self.open.contains(value) {
            return Err(self.refuse("a value that contains itself"));
        } else if self.open.len() == MAX_NESTING {
            return Err(self.refuse("a value that nests deeper than 128 levels"));
        }
        self.open.push(value.clone());
        let is_same = write(self)?;
        self.open.pop();
        Ok(is_same)
    }

    fn array(&mut self, array: &Array<'js>, original: Option<Json<'a>>) -> Result<bool> {
        let old = self.members(original)?;
        let length: f64 = array.as_object().get("length")?;
        let mut is_same = old.len() == length as usize;
        self.text.push('[');
        for index in 0..length as usize {
            self.separate();
            is_same &= self.value(array.get(index)?, old.get(index).map(|(_, old)| *old))?;
        }
        self.text.push(']');
        Ok(is_same)
    }

    fn object(&mut self, object: &Object<'js>, original: Option<Json<'a>>) -> Result<bool> {
        if object.is_typed_array::<u8>() || object.is_array_buffer() {
            return Err(
                self.refuse("bytes, which JSON does not have: put their `toBase64()` in `data_base64`")
            );
        }
        let old = self.members(original)?;
        // Of members with one name a script sees only the last, so the others must not get past it.
        let places: HashMap<&str, usize> =
            HashMap::from_iter(old.iter().enumerate().filter_map(|(at, (key, _))| {
                let Key::Name { name, .. } = key else { return None };
                Some((&**name, at))
            }));
        let mut members = Vec::new();
        for member in object.props::<rquickjs::String, Value>() {
            let (name, value) = member?;
            if !value.is_undefined() && !value.is_function() && !value.is_symbol() {
                members.push((places.get(&*name.to_string_lossy()?).copied(), name, value));
            }
        }
        if members.is_empty()
            && let Some(class) = object.get::<_, Value>(PredefinedAtom::SymbolToStringTag)?.as_string()
        {
            return Err(self.refuse(&format!("a {}, which JSON does not have", class.to_string()?)));
        }
        members.sort_by_key(|(place, ..)| place.unwrap_or(usize::MAX));

        let mut is_same = members.len() == old.len();
        self.text.push('{');
        for (place, name, value) in members {
            let (spelling, old) = match place.map(|at| &old[at]) {
                Some((Key::Name { spelling, .. }, old)) => (Cow::Borrowed(*spelling), Some(*old)),
                _ => (self.reader.ctx.json_stringify(name)?.ok_or(Error::Unknown)?.to_string()?.into(), None),
            };
            self.separate();
            self.text.extend([&*spelling, ":"]);
            is_same &= self.value(value, old)?;
        }
        self.text.push('}');
        Ok(is_same)
    }

    fn members(&self, container: Option<Json<'a>>) -> Result<Vec<(Key<'a>, Json<'a>)>> {
        let mut members = Vec::new();
        if let Some(container) = container {
            children(&self.reader.ctx, container, |key, member| {
                members.push((key, member));
                Ok(())
            })?;
        }
        Ok(members)
    }

    /// Writes a comma, unless a container has just begun.
    fn separate(&mut self) {
        if !self.text.ends_with(['[', '{']) {
            self.text.push(',');
        }
    }

    fn refuse(&self, what: &str) -> Error {
        Exception::throw_type(&self.reader.ctx, &format!("it returned {what}"))
    }
}
