//! Numbers of any size and precision, which are only ever compared.

use std::cmp::Ordering;

/// The value is `0.digits` times ten to the power of `exponent`. Equal numbers have equal fields.
#[derive(PartialEq, Eq)]
pub struct Number {
    /// -1, 0 or 1.
    sign: i8,
    exponent: i64,
    /// With no zero at either end.
    digits: String,
}

impl Number {
    /// Takes a number as JSON writes one, and also with a `+` or with leading zeros.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let power: i32 = power.parse().ok().filter(|_| is_digits(whole) && is_digits(fraction))?;

        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Self { sign: 0, exponent: 0, digits: String::new() });
        }
        Some(Self {
            sign: if text.starts_with('-') { -1 } else { 1 },
            exponent: i64::from(power) + significant.len() as i64 - fraction.len() as i64,
            digits: significant.trim_end_matches('0').into(),
        })
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { by_size.reverse() } else { by_size })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_spelling_compares_as_its_value() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut millionths = || {
            let value = random.i64(-999..1000) * 10_i64.pow(random.u32(0..15));
            let (sign, size) = (if value < 0 { "-" } else { "" }, value.abs());
            let text = match random.u8(..3) {
                0 => format!("{value}e-6"),
                1 => format!("{sign}{}.{:06}", size / 1_000_000, size % 1_000_000),
                _ => format!("{sign}00{size}.000E-06"),
            };
            (value, Number::parse(&text).unwrap())
        };
        for _ in 0..20_000 {
            let ((a, first), (b, second)) = (millionths(), millionths());
            assert_eq!(first.cmp(&second), a.cmp(&b), "{a} and {b}");
        }
        for text in ["", "-", ".5", "5.", "1e", "1,000", " 1", "0x10", "NaN", "1e99999999999", "--1"] {
            assert!(Number::parse(text).is_none(), "{text}");
        }
    }
}
