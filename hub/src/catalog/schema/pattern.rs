//! The `pattern` keyword, on an engine that never backtracks. The steps of a match are counted before it runs.

use std::sync::Arc;

use jsonschema::{Keyword, ValidationError};
use regex_automata::meta::Regex;
use regex_syntax::hir::{Hir, HirKind, Look};

use super::meter::{Metered, MeteredValue, charge};

pub const MAX_PATTERN_BYTES: usize = 2048;
pub const PROGRAM_BYTES: usize = 1 << 20;
pub const CACHE_BYTES: usize = 32 * 1024;

#[derive(Clone)]
pub struct BoundedRegex {
    text: Arc<str>,
    regex: Arc<Regex>,
    /// The most steps that one byte of text can take.
    pub width: usize,
}

impl BoundedRegex {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!("a pattern may be {MAX_PATTERN_BYTES} bytes at most"));
        }
        let translated = jsonschema_regex::to_rust_regex(text).ok();
        let hir = translated.and_then(|pattern| regex_syntax::parse(&pattern).ok()).ok_or(
            "the pattern is not valid, or it uses look-around or a back-reference, which need backtracking",
        )?;
        let limits = Regex::config().nfa_size_limit(Some(PROGRAM_BYTES)).hybrid_cache_capacity(CACHE_BYTES);
        let regex = Regex::builder().configure(limits.backtrack(false).onepass(false)).build_from_hir(&hir);
        let regex = regex.map_err(|_| {
            format!(
                "the pattern compiles to over {PROGRAM_BYTES} bytes: bound a length with `maxLength` instead"
            )
        })?;
        let is_anchored = hir.properties().look_set_prefix().contains(Look::Start);
        Ok(Self { text: text.into(), regex: regex.into(), width: width(&hir, !is_anchored).0 })
    }

    /// The program, and what matching adds to it.
    pub fn weight(&self) -> usize {
        2 * self.regex.memory_usage() + CACHE_BYTES
    }
}

/// How many states of `hir` can be active at once, and whether it always matches the same length.
/// `drifts` is true if this part of the pattern can begin at more than one offset of the text.
fn width(hir: &Hir, drifts: bool) -> (usize, bool) {
    match hir.kind() {
        HirKind::Literal(literal) if drifts => (literal.0.len(), true),
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(_) | HirKind::Literal(_) => (1, true),
        HirKind::Capture(capture) => width(&capture.sub, drifts),
        HirKind::Alternation(branches) => {
            (branches.iter().map(|branch| width(branch, drifts).0).sum(), false)
        }
        HirKind::Concat(parts) => parts.iter().fold((0, true), |(total, is_fixed), part| {
            let (more, stays_fixed) = width(part, drifts || !is_fixed);
            (total + more, is_fixed && stays_fixed)
        }),
        HirKind::Repetition(repeat) => {
            let (once, is_fixed) = width(&repeat.sub, true);
            let copies = if is_fixed && !drifts { 1 } else { repeat.max.unwrap_or(repeat.min).max(1) };
            (once.saturating_mul(copies as usize), is_fixed && repeat.max == Some(repeat.min))
        }
    }
}

impl<'i> Keyword<'i, Metered> for BoundedRegex {
    fn validate(&self, value: MeteredValue<'i>) -> Result<(), ValidationError<'i>> {
        match self.is_valid(value) {
            true => Ok(()),
            false => Err(ValidationError::custom(format!("value does not match \"{}\"", self.text))),
        }
    }

    fn is_valid(&self, MeteredValue(value): MeteredValue<'i>) -> bool {
        let text = value.as_str();
        charge(text.map_or(1, |text| (4 + text.len()).saturating_mul(self.width)));
        text.is_none_or(|text| self.regex.is_match(text))
    }
}
