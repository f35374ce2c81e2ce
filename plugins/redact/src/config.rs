//! Reads the config, and refuses rules that cancel each other.

use json_walk::{Pointer, Tree};
use serde::Deserialize;
use serde_json::value::RawValue;
use streaming_hub_sdk::{Error, Result, bail, ensure};

const MAX_POINTERS: usize = 256;

#[derive(Deserialize)]
#[serde(try_from = "Config")]
pub struct Rules {
    pub pointers: Tree<Action>,
    /// Whether what `keep` does not name is dropped.
    pub allow_list: bool,
    /// JSON text.
    pub mask: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Remove,
    Mask,
    Keep,
    /// Something to keep is further in.
    Enter,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `remove`, `mask` or `keep`")]
struct Config {
    remove: Option<Vec<Pointer>>,
    mask: Option<Vec<Pointer>>,
    keep: Option<Vec<Pointer>>,
    #[serde(default, deserialize_with = "even_null")]
    mask_with: Option<Box<RawValue>>,
}

fn even_null<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

impl TryFrom<Config> for Rules {
    type Error = Error;

    fn try_from(config: Config) -> Result<Self> {
        let remove = list("remove", config.remove)?;
        let mask = list("mask", config.mask)?;
        let keep = list("keep", config.keep)?;
        let count = remove.len() + mask.len() + keep.len();
        ensure!(count > 0, "give at least one of `remove`, `mask` and `keep`");
        ensure!(count <= MAX_POINTERS, "give at most {MAX_POINTERS} pointers");
        ensure!(config.mask_with.is_none() || !mask.is_empty(), "mask_with: there is no `mask`");
        check_conflicts(&remove, &mask, &keep)?;

        let mut pointers = Tree::default();
        for ancestor in keep.iter().flat_map(Pointer::ancestors) {
            pointers.insert(ancestor, Action::Enter);
        }
        let allow_list = !keep.is_empty();
        for (list, action) in [(remove, Action::Remove), (mask, Action::Mask), (keep, Action::Keep)] {
            list.into_iter().for_each(|pointer| pointers.insert(pointer, action));
        }
        let mask = config.mask_with.as_deref().map_or(r#""***""#, RawValue::get).to_owned();
        Ok(Self { pointers, allow_list, mask })
    }
}

fn list(name: &str, pointers: Option<Vec<Pointer>>) -> Result<Vec<Pointer>> {
    let Some(pointers) = pointers else { return Ok(Vec::new()) };
    ensure!(!pointers.is_empty(), "{name}: expected at least one pointer");
    if let Some(index) = pointers.iter().position(Pointer::is_root) {
        bail!("{name}[{index}]: the empty pointer is the whole data: name a field");
    }
    Ok(pointers)
}

fn check_conflicts(remove: &[Pointer], mask: &[Pointer], keep: &[Pointer]) -> Result<()> {
    for (name, list) in [("mask", mask), ("keep", keep)] {
        for (index, pointer) in list.iter().enumerate() {
            if let Some(other) = remove.iter().position(|removed| removed.covers(pointer)) {
                bail!("{name}[{index}]: remove[{other}] removes it");
            }
        }
    }
    for (index, masked) in mask.iter().enumerate() {
        let hidden = |kept: &Pointer| masked.covers(kept) && masked.depth() < kept.depth();
        if let Some(other) = keep.iter().position(hidden) {
            bail!("keep[{other}]: mask[{index}] masks the value that holds it");
        }
        ensure!(
            keep.is_empty() || keep.iter().any(|kept| kept.overlaps(masked)),
            "mask[{index}]: `keep` drops it: add it to `keep` as well"
        );
    }
    Ok(())
}
