//! Many pointers, merged so that one walk serves them all.

use streaming_hub_sdk::Result;

use crate::pointer::Segment;
use crate::{Json, Key, Pointer};

/// Pointers that share their common beginnings, each with a label.
#[derive(Debug)]
pub struct Tree<T> {
    labels: Vec<T>,
    branches: Vec<(Segment, Tree<T>)>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { labels: Vec::new(), branches: Vec::new() }
    }
}

impl<T> Tree<T> {
    pub fn insert(&mut self, pointer: Pointer, label: T) {
        let mut node = self;
        for segment in pointer.0 {
            let known = node.branches.iter().position(|(known, _)| *known == segment);
            let position = known.unwrap_or_else(|| {
                node.branches.push((segment, Self::default()));
                node.branches.len() - 1
            });
            node = &mut node.branches[position].1;
        }
        node.labels.push(label);
    }

    /// The labels of the pointers that end here.
    pub fn labels(&self) -> &[T] {
        &self.labels
    }

    /// Whether any pointer goes further in.
    pub fn has_branches(&self) -> bool {
        !self.branches.is_empty()
    }

    /// The subtrees that apply to the child at `key`.
    pub fn step(&self, key: &Key<'_>) -> impl Iterator<Item = &Self> {
        self.branches.iter().filter(|(segment, _)| segment.matches(key)).map(|(_, tree)| tree)
    }

    /// Reports each value that a pointer names. Where an object repeats a name, the last one
    /// counts, as in most JSON readers; `*` sees them all.
    ///
    /// The document is checked on the way: it fails with a [`ParseError`](crate::ParseError), maybe
    /// after some values were reported.
    pub fn select<'a>(
        &self,
        document: &'a [u8],
        found: &mut impl FnMut(&T, Json<'a>) -> Result<()>,
    ) -> Result<()> {
        let root = if self.has_branches() { Json::open(document) } else { Json::parse(document) };
        self.walk(root?, found)
    }

    fn walk<'a>(&self, value: Json<'a>, found: &mut impl FnMut(&T, Json<'a>) -> Result<()>) -> Result<()> {
        self.labels.iter().try_for_each(|label| found(label, value))?;
        if self.branches.is_empty() || !value.is_container() {
            return Ok(());
        }
        let mut last = vec![None; self.branches.len()];
        value.for_each(|key, child| {
            for ((segment, tree), last) in self.branches.iter().zip(&mut last) {
                match segment {
                    Segment::Every => tree.walk(child, found)?,
                    named if named.matches(&key) => *last = Some(child),
                    _ => {}
                }
            }
            Ok(())
        })?;
        for ((_, tree), child) in self.branches.iter().zip(last) {
            if let Some(child) = child {
                tree.walk(child, found)?;
            }
        }
        Ok(())
    }
}
