//! `LIKE`, in one pass over the text.
//!
//! The `%`s cut a pattern into parts of fixed length. The first and last are tied to the ends of the text.
//! Each other part is best placed as early as it fits, so no choice is ever taken back.

use std::collections::BTreeMap;

// UTF-8 has no use for these two bytes.
const MANY: u8 = 0xff;
const ONE: u8 = 0xfe;

/// About as many characters of a part as [`search`] follows in the time it takes to read one of the text.
const CHARACTERS_PER_PASS: usize = 512;

#[derive(Debug, PartialEq)]
pub struct LikePattern {
    /// The text with its escapes resolved, and its wildcards as [`MANY`] and [`ONE`].
    bytes: Box<[u8]>,
    /// What a match costs, in passes over the text: none if it looks at the ends alone, and 16 at most.
    pub passes: usize,
    /// A text of fewer bytes cannot match.
    shortest: usize,
}

impl LikePattern {
    pub fn new(pattern: &str) -> Self {
        let (mut bytes, mut rest) = (Vec::new(), pattern.bytes().peekable());
        while let Some(byte) = rest.next() {
            bytes.push(match byte {
                b'\\' => rest.next_if(|next| matches!(next, b'%' | b'_')).unwrap_or(byte),
                b'%' => MANY,
                b'_' => ONE,
                _ => byte,
            });
        }
        let mut inner = bytes.split(|byte| *byte == MANY).skip(1).collect::<Vec<_>>();
        inner.pop();
        let cost =
            |part: &[u8]| if part.contains(&ONE) { part.len().div_ceil(CHARACTERS_PER_PASS) } else { 1 };
        let passes = inner.into_iter().map(cost).max().unwrap_or(0);
        let shortest = bytes.iter().filter(|byte| **byte != MANY).count();
        Self { passes, shortest, bytes: bytes.into() }
    }

    /// Roughly the nanoseconds that a match takes for each byte of the text. Searching with `_` is the slow kind.
    pub fn cost_per_byte(&self) -> f64 {
        self.passes as f64 * if self.bytes.contains(&ONE) { 20.0 } else { 2.0 }
    }

    /// Roughly the nanoseconds that a match takes for the pattern itself.
    pub fn fixed_cost(&self) -> f64 {
        self.bytes.len() as f64 * if self.passes > 0 && self.bytes.contains(&ONE) { 50.0 } else { 5.0 }
    }

    pub fn matches(&self, text: &str) -> bool {
        if text.len() < self.shortest {
            return false;
        }
        let mut parts = self.bytes.split(|byte| *byte == MANY);
        let Some(rest) = parts.next().and_then(|first| strip_prefix(first, text)) else { return false };
        let Some(last) = parts.next_back() else { return rest.is_empty() };
        let mut before = rest.chars();
        let fits = characters(last).all(|_| before.next_back().is_some());
        fits && strip_prefix(last, &rest[before.as_str().len()..]).is_some()
            && parts.try_fold(before.as_str(), |rest, part| search(part, rest)).is_some()
    }
}

/// What a part asks of each character. `None` is `_`.
fn characters(part: &[u8]) -> impl Iterator<Item = Option<char>> {
    part.utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars().map(Some).chain(chunk.invalid().iter().map(|_| None)))
}

fn strip_prefix<'a>(part: &[u8], text: &'a str) -> Option<&'a str> {
    let mut rest = text.chars();
    let fits = characters(part).all(|wanted| rest.next().is_some_and(|got| wanted.is_none_or(|c| c == got)));
    fits.then_some(rest.as_str())
}

/// What follows the first place where `part` fits.
fn search<'a>(part: &[u8], text: &'a str) -> Option<&'a str> {
    if let Ok(plain) = str::from_utf8(part) {
        return text.split_once(plain).map(|(_, rest)| rest);
    }
    // Shift-and: bit `n` of the state says that the part's first `n + 1` characters fit the text up to here.
    let length = characters(part).count();
    let mut wildcards = vec![0u64; length.div_ceil(64)];
    let mut literals = BTreeMap::<(char, usize), u64>::new();
    for (at, wanted) in characters(part).enumerate() {
        *match wanted {
            Some(character) => literals.entry((character, at / 64)).or_default(),
            None => &mut wildcards[at / 64],
        } |= 1 << (at % 64);
    }
    let (mut state, mut shifted) = (vec![0u64; wildcards.len()], vec![0u64; wildcards.len()]);
    let mut rest = text.chars();
    while state[(length - 1) / 64] >> ((length - 1) % 64) & 1 == 0 {
        let (character, mut carry) = (rest.next()?, 1);
        for ((state, shifted), wildcards) in state.iter_mut().zip(&mut shifted).zip(&wildcards) {
            (*shifted, carry) = (*state << 1 | carry, *state >> 63);
            *state = *shifted & wildcards;
        }
        for (&(_, word), bits) in literals.range((character, 0)..=(character, usize::MAX)) {
            state[word] |= shifted[word] & bits;
        }
    }
    Some(rest.as_str())
}
