//! Copies a document, leaving out what the rules hide.
//!
//! Each member is judged by its decoded name as it goes by, so neither a repeated name nor another
//! spelling of it escapes a rule. What remains is copied from the original text.

use json_walk::{Json, Key, Kind, Tree};
use streaming_hub_sdk::Result;

use crate::config::{Action, Rules};

pub fn apply(rules: &Rules, data: Json<'_>) -> Result<String> {
    let mut writer = Writer { out: String::with_capacity(data.raw().len()), mask: &rules.mask };
    writer.container(data, &[&rules.pointers], !rules.allow_list)?;
    Ok(writer.out)
}

struct Writer<'r> {
    out: String,
    mask: &'r str,
}

impl Writer<'_> {
    /// `trees` are the pointers that lead to `container`. `kept` is whether its children stay by default.
    fn container(&mut self, container: Json<'_>, trees: &[&Tree<Action>], kept: bool) -> Result<()> {
        let (open, close) = if container.kind() == Kind::Object { ('{', '}') } else { ('[', ']') };
        self.out.push(open);
        let start = self.out.len();
        let mut inner = Vec::new();
        container.for_each(|key, value| {
            inner.clear();
            for tree in trees {
                inner.extend(tree.step(&key));
            }
            let has = |action| inner.iter().any(|tree| tree.labels().contains(&action));
            let kept = kept || has(Action::Keep);
            if has(Action::Remove) || !(kept || (has(Action::Enter) && value.is_container())) {
                return Ok(());
            }

            if self.out.len() > start {
                self.out.push(',');
            }
            if let Key::Name { spelling, .. } = key {
                self.out.push_str(spelling);
                self.out.push(':');
            }
            if has(Action::Mask) {
                self.out.push_str(self.mask);
            } else if value.is_container() && inner.iter().any(|tree| tree.has_branches()) {
                self.container(value, &inner, kept)?;
            } else {
                self.out.push_str(value.raw());
            }
            Ok(())
        })?;
        self.out.push(close);
        Ok(())
    }
}
