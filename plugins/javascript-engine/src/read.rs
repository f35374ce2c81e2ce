//! Turns JSON into JavaScript values without rounding a number.

use std::collections::HashMap;

use json_walk::{Json, Key, Kind};
use rquickjs::{
    Array, Ctx, Error, Exception, Object, Result, Value, function::Constructor, object::Property,
};
use streaming_hub_sdk::Decimal;

pub struct Reader<'js, 'a> {
    pub ctx: Ctx<'js>,
    pub decimal: Constructor<'js>,
    /// The text of each object and array, so that one which the script moves still keeps it.
    pub origins: Option<HashMap<Value<'js>, Json<'a>>>,
}

impl<'js, 'a> Reader<'js, 'a> {
    pub fn new(ctx: &Ctx<'js>, keeps_origins: bool) -> Result<Self> {
        let decimal = ctx.globals().get("Decimal")?;
        Ok(Self { ctx: ctx.clone(), decimal, origins: keeps_origins.then(HashMap::new) })
    }

    pub fn document(&mut self, bytes: &'a [u8]) -> Result<(Value<'js>, Json<'a>)> {
        let json = Json::open(bytes).map_err(|why| Exception::throw_range(&self.ctx, &why.to_string()))?;
        Ok((self.value(json)?, json))
    }

    fn value(&mut self, json: Json<'a>) -> Result<Value<'js>> {
        let ctx = self.ctx.clone();
        let container = match json.kind() {
            Kind::Null => return Ok(Value::new_null(ctx)),
            Kind::Bool => return Ok(Value::new_bool(ctx, json.raw() == "true")),
            Kind::String => return Ok(rquickjs::String::from_str(ctx, &json.text())?.into_value()),
            Kind::Number => {
                return match as_float(json.raw()) {
                    Some(number) => Ok(Value::new_number(ctx, number)),
                    None => self.decimal.construct((json.raw(),)),
                };
            }
            Kind::Array => Array::new(ctx.clone())?.into_object(),
            Kind::Object => Object::new(ctx.clone())?,
        };
        children(&ctx, json, |key, child| {
            // Assigning would take a member named `__proto__` for the prototype.
            let child = Property::from(self.value(child)?).writable().enumerable().configurable();
            match key {
                Key::Name { name, .. } => container.prop(&*name, child),
                Key::Index(index) => container.prop(index as u32, child),
            }
        })?;
        if let Some(origins) = &mut self.origins {
            origins.insert(container.clone().into_value(), json);
        }
        Ok(container.into_value())
    }
}

/// As [`Json::for_each`], with errors that a script can be told.
pub fn children<'a>(
    ctx: &Ctx,
    json: Json<'a>,
    mut visit: impl FnMut(Key<'a>, Json<'a>) -> Result<()>,
) -> Result<()> {
    let walked = json.for_each(|key, child| Ok(visit(key, child)?));
    walked.map_err(|why| {
        why.downcast::<Error>().unwrap_or_else(|why| Exception::throw_range(ctx, &why.to_string()))
    })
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
