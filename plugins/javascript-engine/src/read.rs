//! Turns JSON into JavaScript values without rounding a number, and only as far as the script looks.
//!
//! A long member of an object stays unread. Such an object is a `Proxy`, which reads the member just before
//! anything touches it. Its target holds `undefined` in the member's place until then.

use std::cell::{Cell, RefCell};

use json_walk::{Key, Kind};
use rquickjs::{
    Array, Error, Exception, Function, Result,
    function::{Constructor, Rest},
};
use rustc_hash::FxHashMap;
use streaming_hub_sdk::Decimal;

use crate::{
    Ctx, Json, Object, Value,
    members::{self, Name, address},
};

/// A member of this many bytes costs more to read than to put off.
const LONG_BYTES: usize = 256;

/// What a script can do to a member's value.
const TRAPS: [&str; 5] = ["get", "set", "getOwnPropertyDescriptor", "defineProperty", "deleteProperty"];

pub struct Reader {
    pub ctx: Ctx,
    pub decimal: Constructor<'static>,
    proxy: Constructor<'static>,
    traps: Object,
    /// By the address of the proxy's target, which is kept so that no other object gets that address.
    unread: RefCell<FxHashMap<(usize, Name), (Object, Json)>>,
    keeps_origins: Cell<bool>,
    origins: RefCell<FxHashMap<usize, &'static Origin>>,
    /// Examples of the objects that JSON has as a scalar.
    pub wrappers: Vec<Value>,
    pub to_json: Name,
}

/// What an object or array was read from, so that it keeps its text even if the script moves it.
pub struct Origin {
    pub json: Json,
    pub members: Box<[Member]>,
    /// The object itself, or the target if it is a proxy.
    pub target: Object,
}

/// A member or an element, as the JSON has it.
pub struct Member {
    pub name: Name,
    pub spelling: &'static str,
    pub json: Json,
    /// What it was read as, if it was read along with its parent.
    pub value: Option<Value>,
}

impl Reader {
    pub fn new(ctx: &Ctx) -> Result<&'static Self> {
        let globals = ctx.globals();
        let reader: &Self = Box::leak(Box::new(Self {
            ctx: ctx.clone(),
            decimal: globals.get("Decimal")?,
            proxy: globals.get("Proxy")?,
            traps: Object::new_proto(ctx.clone(), None)?,
            unread: RefCell::default(),
            keeps_origins: Cell::default(),
            origins: RefCell::default(),
            wrappers: ctx.eval(r#"[Object(""), Object(0), Object(true), JSON.rawJSON("0")]"#)?,
            to_json: Name::of_ascii(ctx, "toJSON"),
        }));
        for trap in TRAPS {
            let usual: Function = globals.get::<_, Object>("Reflect")?.get(trap)?;
            let read_first = move |target: Object, key: Value, rest: Rest<Value>| {
                let name = Name::of(&key);
                let unread = reader.unread.borrow_mut().remove(&(address(&target), name));
                if let Some((_, json)) = unread.filter(|_| trap != "deleteProperty") {
                    // Should reading fail, the member is still unread.
                    let keep = |_: &Error| reader.put_off(&target, name, json);
                    members::define(&target, name, &reader.value(json).inspect_err(keep)?)?;
                }
                usual.call::<_, Value>((target, key, rest))
            };
            reader.traps.set(trap, Function::new(ctx.clone(), read_first)?)?;
        }
        Ok(reader)
    }

    pub fn keep_origins(&self, keeps: bool) {
        self.keeps_origins.set(keeps);
    }

    pub fn origin(&self, object: &Object) -> Option<&'static Origin> {
        self.origins.borrow().get(&address(object)).copied()
    }

    pub fn is_unread(&self, target: &Object, name: Name) -> bool {
        self.unread.borrow().contains_key(&(address(target), name))
    }

    pub fn value(&self, json: Json) -> Result<Value> {
        let raw = json.raw();
        match json.kind() {
            Kind::Null => Ok(Value::new_null(self.ctx.clone())),
            Kind::Bool => Ok(Value::new_bool(self.ctx.clone(), raw == "true")),
            Kind::String if raw.as_bytes().contains(&b'\\') => self.ctx.json_parse(raw),
            Kind::String => {
                Ok(rquickjs::String::from_str(self.ctx.clone(), &raw[1..raw.len() - 1])?.into_value())
            }
            Kind::Number => match as_float(raw) {
                Some(number) if number == 0.0 && raw.starts_with('-') => {
                    Ok(Value::new_float(self.ctx.clone(), -0.0))
                }
                Some(number) => Ok(Value::new_number(self.ctx.clone(), number)),
                None => self.decimal.construct((raw,)),
            },
            Kind::Array => self.array(json),
            Kind::Object => self.object(json, self.members(json)?),
        }
    }

    /// Reads an object without looking into its last member, which follows the comma at `at`.
    pub fn object_split_at(&self, json: Json, at: usize) -> Result<Value> {
        let (head, last) = json.raw().split_at(at);
        let (spelling, text) = last[1..last.len() - 1].split_once(':').ok_or(Error::Unknown)?;
        let mut members = self.members(Json::unchecked([head, "}"].concat().leak()))?;
        let name = Name::of_ascii(&self.ctx, spelling.trim_matches('"'));
        members.push(Member { name, spelling, json: Json::unchecked(text), value: None });
        self.object(json, members)
    }

    /// Lists an object's members or an array's elements, and reads none of them.
    pub fn members(&self, container: Json) -> Result<Vec<Member>> {
        let mut members = Vec::with_capacity(8);
        self.for_each(container, |key, json| {
            let (name, spelling) = match key {
                Key::Name { name, spelling } if name.is_ascii() => {
                    (Name::of_ascii(&self.ctx, &name), spelling)
                }
                Key::Name { spelling, .. } => (Name::of(&self.ctx.json_parse(spelling)?), spelling),
                Key::Index(_) => (Name::default(), ""),
            };
            members.push(Member { name, spelling, json, value: None });
            Ok(())
        })?;
        Ok(members)
    }

    fn array(&self, json: Json) -> Result<Value> {
        let array = Array::new(self.ctx.clone())?.into_object();
        let mut members = Vec::new();
        self.for_each(json, |key, json| {
            let Key::Index(index) = key else { return Ok(()) };
            let value = self.value(json)?;
            members::define(&array, Name::of_index(index), &value)?;
            if self.keeps_origins.get() {
                members.push(Member { name: Name::default(), spelling: "", json, value: Some(value) });
            }
            Ok(())
        })?;
        Ok(self.with_origin(array.clone().into_value(), json, members, array))
    }

    fn object(&self, json: Json, mut members: Vec<Member>) -> Result<Value> {
        let target = Object::new(self.ctx.clone())?;
        let mut has_unread = false;
        for member in &mut members {
            if member.json.raw().len() >= LONG_BYTES {
                members::define(&target, member.name, &Value::new_undefined(self.ctx.clone()))?;
                self.put_off(&target, member.name, member.json);
                has_unread = true;
                continue;
            }
            members::define(&target, member.name, member.value.insert(self.value(member.json)?))?;
            if has_unread {
                // Of members with one name, the last counts.
                self.unread.borrow_mut().remove(&(address(&target), member.name));
            }
        }
        let object = match has_unread {
            true => self.proxy.construct((target.clone(), self.traps.clone()))?,
            false => target.clone().into_value(),
        };
        Ok(self.with_origin(object, json, members, target))
    }

    fn put_off(&self, target: &Object, name: Name, json: Json) {
        self.unread.borrow_mut().insert((address(target), name), (target.clone(), json));
    }

    fn with_origin(&self, value: Value, json: Json, members: Vec<Member>, target: Object) -> Value {
        if self.keeps_origins.get() {
            let origin = Box::leak(Box::new(Origin { json, members: members.into(), target }));
            self.origins.borrow_mut().insert(address(&value), origin);
            // No other object may get its address.
            std::mem::forget(value.clone());
        }
        value
    }

    /// As `Json::for_each`, with errors that a script can be told.
    fn for_each(&self, json: Json, mut visit: impl FnMut(Key<'static>, Json) -> Result<()>) -> Result<()> {
        let walked = json.for_each(|key, child| Ok(visit(key, child)?));
        walked.map_err(|why| {
            why.downcast::<Error>().unwrap_or_else(|why| Exception::throw_range(&self.ctx, &why.to_string()))
        })
    }
}

/// The JavaScript number for a JSON number, if its shortest text has the same value.
pub fn as_float(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    // A float tells apart all decimals of 15 digits.
    let is_short = text.len() <= 15 && !text.contains(['e', 'E']);
    (is_short || same_value(&format!("{number:e}"), text)).then_some(number)
}

pub fn same_value(one: &str, other: &str) -> bool {
    one.parse::<Decimal>().is_ok_and(|one| other.parse() == Ok(one))
}
