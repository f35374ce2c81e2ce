//! JSON values that count each access as steps, so that a check can be stopped when it has used too many.

use std::{
    borrow::Cow,
    cell::Cell,
    iter::Map,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp, unique},
};
use serde_json::Value;

/// How much of the thread's stack a check may use before it next looks at the data.
const STACK_BYTES: usize = 512 * 1024;

/// The memory that the library may fill with errors, of which only the first is wanted.
const ERROR_ROOM: usize = 16 << 20;

/// The costs that depend on the schema.
#[derive(Clone, Copy)]
pub struct StepCosts {
    /// Steps for each value that is entered: the work that a schema can do there without reading it.
    pub value: usize,
    /// Steps for each byte of a member's name.
    pub name_byte: usize,
    /// The bytes that one error may hold.
    pub error_bytes: usize,
}

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(0) };
    static ROOM: Cell<usize> = const { Cell::new(0) };
    static STACK_START: Cell<usize> = const { Cell::new(0) };
    static COSTS: Cell<StepCosts> = const { Cell::new(StepCosts { value: 0, name_byte: 0, error_bytes: 0 }) };
}

fn stack_position() -> usize {
    let marker = 0_u8;
    (&raw const marker).addr()
}

/// Returns `None` if `check` ran out of steps, stack or room.
pub fn run<T>(steps: usize, costs: StepCosts, check: impl FnOnce() -> T) -> Option<T> {
    STEPS.set(steps);
    ROOM.set(ERROR_ROOM);
    COSTS.set(costs);
    STACK_START.set(stack_position());
    catch_unwind(AssertUnwindSafe(check)).ok()
}

/// The library has no other way to be interrupted. Unlike a panic, this prints nothing.
fn stop() -> ! {
    resume_unwind(Box::new(()))
}

pub fn charge(steps: usize) {
    STEPS.set(STEPS.get().checked_sub(steps).unwrap_or_else(|| stop()));
    if STACK_START.get().abs_diff(stack_position()) > STACK_BYTES {
        stop();
    }
}

/// The steps that comparing or hashing it takes.
fn size(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 16,
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(members) => members.iter().map(|(name, value)| 1 + name.len() / 16 + size(value)).sum(),
        _ => 0,
    }
}

/// Tells the library to read data through [`MeteredValue`].
pub struct Metered;

#[derive(Clone)]
pub struct MeteredValue<'a, T: ?Sized = Value>(pub &'a T);

type Members = serde_json::Map<String, Value>;

impl<'a> MeteredValue<'a> {
    fn enter(value: &'a Value) -> Self {
        charge(1 + COSTS.get().value);
        Self(value)
    }

    fn look(&self) -> &'a Value {
        charge(1);
        self.0
    }
}

impl Json for Metered {
    type Node<'a> = MeteredValue<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), text: &str, with: impl FnOnce(MeteredValue<'_>) -> T) -> T {
        SerdeJson::with_string_node(&mut (), text, |value| with(MeteredValue::enter(value)))
    }
}

impl<'a> Node<'a, Metered> for MeteredValue<'a> {
    type Object = MeteredValue<'a, Members>;
    type Array = MeteredValue<'a, [Value]>;
    type Number = &'a serde_json::Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(MeteredValue)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(|items| MeteredValue(&items[..]))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.look().as_str().inspect(|text| charge(text.len() / 2)).map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<Self::Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.look())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        charge(size(expected));
        cmp::equal(self.0, expected)
    }

    /// Called for each error that is made.
    fn to_value(&self) -> Cow<'a, Value> {
        let bytes = COSTS.get().error_bytes;
        ROOM.set(ROOM.get().checked_sub(bytes).unwrap_or_else(|| stop()));
        charge(1 + bytes / 16);
        Cow::Borrowed(self.0)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.look())
    }
}

impl<'a> Object<'a, Metered> for MeteredValue<'a, Members> {
    type Node = MeteredValue<'a>;
    type MemberName = &'a str;
    type MembersIter =
        Map<serde_json::map::Iter<'a>, fn((&'a String, &'a Value)) -> (&'a str, MeteredValue<'a>)>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, name: &String) -> Option<MeteredValue<'a>> {
        charge(2 + name.len() / 16);
        self.0.get(name).map(MeteredValue::enter)
    }

    fn members(&self) -> Self::MembersIter {
        self.0.iter().map(|(name, value)| {
            charge(name.len() / 16 + (1 + name.len()) * COSTS.get().name_byte);
            (name.as_str(), MeteredValue::enter(value))
        })
    }
}

impl<'a> Array<'a, Metered> for MeteredValue<'a, [Value]> {
    type Node = MeteredValue<'a>;
    type ElementsIter = Map<std::slice::Iter<'a, Value>, fn(&'a Value) -> MeteredValue<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.0.iter().map(MeteredValue::enter)
    }

    fn is_unique(&self) -> bool {
        charge(8 * self.0.iter().map(size).sum::<usize>());
        unique::is_unique(self.0)
    }
}
