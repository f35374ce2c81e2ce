//! Checks JSON and steps over it.
//!
//! The sandbox checks its fuel and its clock on every call and every turn of a loop, so a reader that
//! takes a byte at a time is slow there. This one takes text eight bytes at a time, and makes no calls.
//!
//! Each function takes the bytes from where it is to begin, and returns those that are left, or
//! `None` if what it found is not valid.

pub const MAX_NESTING: u32 = u128::BITS;

/// Steps over one value, which is inside `depth` objects and arrays.
pub fn value(mut rest: &[u8], depth: u32) -> Option<&[u8]> {
    // One bit for each container that is open, the innermost lowest. It is set for an object.
    let (mut objects, mut open) = (0_u128, 0);
    loop {
        rest = match rest {
            [b'"', inside @ ..] => string(inside)?,
            [bracket @ (b'{' | b'['), inside @ ..] if depth + open < MAX_NESTING => {
                let is_object = *bracket == b'{';
                match space(inside) {
                    [close, after @ ..] if *close == closing(is_object) => after,
                    first => {
                        (objects, open) = (objects << 1 | u128::from(is_object), open + 1);
                        rest = if is_object { colon(name(first)?)? } else { first };
                        continue;
                    }
                }
            }
            [b't', ..] => rest.strip_prefix(b"true")?,
            [b'f', ..] => rest.strip_prefix(b"false")?,
            [b'n', ..] => rest.strip_prefix(b"null")?,
            _ => number(rest)?,
        };
        rest = loop {
            if open == 0 {
                return Some(rest);
            }
            let in_object = objects & 1 == 1;
            match space(rest) {
                [b',', next @ ..] if in_object => break colon(name(space(next))?)?,
                [b',', next @ ..] => break space(next),
                [close, after @ ..] if *close == closing(in_object) => {
                    (rest, objects, open) = (after, objects >> 1, open - 1);
                }
                _ => return None,
            }
        };
    }
}

#[inline(always)]
pub fn closing(is_object: bool) -> u8 {
    if is_object { b'}' } else { b']' }
}

#[inline(always)]
pub fn space(mut rest: &[u8]) -> &[u8] {
    // Most documents have none, and this test spares them the loop.
    if let [b'!'..=u8::MAX, ..] = rest {
        return rest;
    }
    while let [b' ' | b'\t' | b'\n' | b'\r', after @ ..] = rest {
        rest = after;
    }
    rest
}

#[inline(always)]
pub fn name(rest: &[u8]) -> Option<&[u8]> {
    let [b'"', inside @ ..] = rest else { return None };
    string(inside)
}

/// With the space around it.
#[inline(always)]
pub fn colon(rest: &[u8]) -> Option<&[u8]> {
    let [b':', after @ ..] = space(rest) else { return None };
    Some(space(after))
}

/// From after the opening quote.
#[inline(always)]
fn string(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        if let Some((word, after)) = rest.split_first_chunk() {
            match specials(u64::from_le_bytes(*word)) {
                0 => {
                    rest = after;
                    continue;
                }
                found => rest = &rest[found.trailing_zeros() as usize / 8..],
            }
        }
        rest = match rest {
            [b'"', after @ ..] => return Some(after),
            [b'\\', escape @ ..] => match escape {
                [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', after @ ..] => after,
                [b'u', a, b, c, d, after @ ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => {
                    after
                }
                _ => return None,
            },
            [b' '..=u8::MAX, after @ ..] => after,
            _ => return None,
        };
    }
}

/// Zero if no byte is a quote, a backslash or a control character. Otherwise the lowest bit that is
/// set is in the first such byte.
#[inline(always)]
fn specials(word: u64) -> u64 {
    const EACH: u64 = u64::MAX / 0xff;
    // Flipping one bit makes a quote 0x20 and keeps the control characters below that.
    let quote_or_control = (word ^ (EACH * 0x02)).wrapping_sub(EACH * 0x21);
    let backslash = (word ^ (EACH * b'\\' as u64)).wrapping_sub(EACH);
    (quote_or_control | backslash) & !word & (EACH * 0x80)
}

#[inline(always)]
fn number(rest: &[u8]) -> Option<&[u8]> {
    let mut rest = match rest.strip_prefix(b"-").unwrap_or(rest) {
        [b'0', after @ ..] => after,
        whole => digits(whole)?,
    };
    if let [b'.', fraction @ ..] = rest {
        rest = digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => digits(exponent),
        _ => Some(rest),
    }
}

/// At least one.
#[inline(always)]
fn digits(rest: &[u8]) -> Option<&[u8]> {
    let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| &rest[count..])
}
