//! An object's members, by QuickJS's own numbers for their names. rquickjs would make a string of each name.
#![allow(unsafe_code, reason = "these are QuickJS's C functions")]

use rquickjs::{Error, Result, qjs};

use crate::{Ctx, Object, Value};

/// The name of a member. It is never freed, so equal names stay equal numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Name(qjs::JSAtom);

// SAFETY, for this file: the one context is never freed, and each value and name belongs to it.
impl Name {
    /// QuickJS may take other text for Latin-1.
    pub fn of_ascii(ctx: &Ctx, text: &str) -> Self {
        Self(unsafe { qjs::JS_NewAtomLen(ctx.as_raw().as_ptr(), text.as_ptr().cast(), text.len() as _) })
    }

    /// QuickJS keeps a small whole number in the name itself, with the highest bit set.
    pub fn of_index(index: usize) -> Self {
        Self(index as u32 | 1 << 31)
    }

    /// Of a string or a symbol.
    pub fn of(key: &Value) -> Self {
        Self(unsafe { qjs::JS_ValueToAtom(key.ctx().as_raw().as_ptr(), key.as_raw()) })
    }

    pub fn to_value(self, ctx: &Ctx) -> Value {
        unsafe { Value::from_raw(ctx.clone(), qjs::JS_AtomToString(ctx.as_raw().as_ptr(), self.0)) }
    }
}

/// Unlike an assignment, this runs no setter and does not take `__proto__` for the prototype.
pub fn define(object: &Object, name: Name, value: &Value) -> Result<()> {
    let ctx = object.ctx().as_raw().as_ptr();
    let flags = qjs::JS_PROP_C_W_E
        | qjs::JS_PROP_HAS_VALUE
        | qjs::JS_PROP_HAS_CONFIGURABLE
        | qjs::JS_PROP_HAS_WRITABLE
        | qjs::JS_PROP_HAS_ENUMERABLE;
    let none = qjs::JS_UNDEFINED;
    let outcome = unsafe {
        qjs::JS_DefineProperty(ctx, object.as_raw(), name.0, value.as_raw(), none, none, flags as _)
    };
    if outcome < 0 { Err(Error::Exception) } else { Ok(()) }
}

pub fn get(object: &Object, name: Name) -> Result<Value> {
    let ctx = object.ctx();
    unsafe {
        let value = qjs::JS_GetProperty(ctx.as_raw().as_ptr(), object.as_raw(), name.0);
        if qjs::JS_IsException(value) {
            Err(Error::Exception)
        } else {
            Ok(Value::from_raw(ctx.clone(), value))
        }
    }
}

/// Those that `Object.keys` gives.
pub fn names(object: &Object) -> Result<Vec<Name>> {
    let ctx = object.ctx().as_raw().as_ptr();
    let flags = qjs::JS_GPN_STRING_MASK | qjs::JS_GPN_ENUM_ONLY;
    let (mut list, mut length) = (std::ptr::null_mut(), 0);
    unsafe {
        if qjs::JS_GetOwnPropertyNames(ctx, &mut list, &mut length, object.as_raw(), flags as _) < 0 {
            return Err(Error::Exception);
        }
        let names = std::slice::from_raw_parts(list, length as usize).iter().map(|entry| Name(entry.atom));
        let names = names.collect();
        qjs::js_free(ctx, list.cast());
        Ok(names)
    }
}

/// Tells objects apart for as long as they are kept.
pub fn address(object: &Value) -> usize {
    unsafe { qjs::JS_VALUE_GET_PTR(object.as_raw()) }.addr()
}

/// Which of QuickJS's built-in kinds an object is, whatever its prototype says.
pub fn class(object: &Value) -> qjs::JSClassID {
    unsafe { qjs::JS_GetClassID(object.as_raw()) }
}
