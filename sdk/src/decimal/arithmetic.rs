//! Adding, subtracting, multiplying, dividing and rounding. A script's `Decimal` gives the same results.

use std::cmp::Ordering;
use std::fmt;

use num_bigint::{BigInt, Sign};

use super::Decimal;

const MAX_DIGITS: i128 = 1000;

/// Which way [`Decimal::round`] and [`Decimal::div`] go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearest, and a half to the even one.
    HalfEven,
    /// To the nearest, and a half away from zero.
    HalfUp,
    /// Toward zero.
    Down,
    /// Away from zero.
    Up,
    /// Toward negative infinity.
    Floor,
    /// Toward positive infinity.
    Ceiling,
}

/// A number would have over 1,000 digits, written without an exponent.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TooManyDigits;

impl Decimal {
    /// The sum has as many decimal places as the longer of the two.
    pub fn add(&self, other: &Self) -> Result<Self, TooManyDigits> {
        let places = self.places().max(other.places());
        Ok(Self::from_units(&(self.units(places)? + other.units(places)?), places))
    }

    /// The difference has as many decimal places as the longer of the two.
    pub fn sub(&self, other: &Self) -> Result<Self, TooManyDigits> {
        let places = self.places().max(other.places());
        Ok(Self::from_units(&(self.units(places)? - other.units(places)?), places))
    }

    /// The product has the decimal places of both together.
    pub fn mul(&self, other: &Self) -> Result<Self, TooManyDigits> {
        let product = self.units(self.places())? * other.units(other.places())?;
        Ok(Self::from_units(&product, self.places() + other.places()))
    }

    /// The quotient has exactly `places` decimal places. It is `None` if `by` is zero.
    pub fn div(&self, by: &Self, places: u32, mode: Rounding) -> Result<Option<Self>, TooManyDigits> {
        let places = i128::from(places);
        let from = self.places().max(by.places() + places);
        let (dividend, divisor) = (self.units(from)?, by.units(from - places)?);
        Ok(by.sign.is_ne().then(|| Self::from_units(&quotient(&dividend, &divisor, mode), places)))
    }

    /// The result has exactly `places` decimal places.
    pub fn round(&self, places: u32, mode: Rounding) -> Result<Self, TooManyDigits> {
        let from = self.places().max(places.into());
        let (units, step) = (self.units(from)?, BigInt::from(10).pow(from as u32 - places));
        Ok(Self::from_units(&quotient(&units, &step, mode), places.into()))
    }

    fn places(&self) -> i128 {
        self.scale.max(0)
    }

    /// The value times `10^places`, which must be a whole number.
    fn units(&self, places: i128) -> Result<BigInt, TooManyDigits> {
        let length = if self.digits.is_empty() { 0 } else { self.exponent + places };
        if length.max(places) > MAX_DIGITS {
            return Err(TooManyDigits);
        }
        let mut digits = Vec::from_iter(self.digits.iter().map(|digit| digit - b'0'));
        digits.resize(length as usize, 0);
        let sign = if self.sign == Ordering::Less { Sign::Minus } else { Sign::Plus };
        Ok(BigInt::from_radix_be(sign, &digits, 10).expect("each digit is below ten"))
    }

    fn from_units(units: &BigInt, places: i128) -> Self {
        let digits = format!("{:0>width$}", units.magnitude().to_string(), width = places as usize + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places as usize);
        let sign = if units.sign() == Sign::Minus { "-" } else { "" };
        let point = if fraction.is_empty() { "" } else { "." };
        format!("{sign}{whole}{point}{fraction}").parse().expect("that is a decimal number")
    }
}

fn quotient(dividend: &BigInt, divisor: &BigInt, mode: Rounding) -> BigInt {
    let (kept, rest) = (dividend / divisor, dividend % divisor);
    let is_negative = dividend.sign() != divisor.sign();
    let to_half = (rest.magnitude() * 2_u32).cmp(divisor.magnitude());
    let goes_away = match mode {
        Rounding::HalfEven => to_half.is_gt() || (to_half.is_eq() && kept.magnitude().bit(0)),
        Rounding::HalfUp => to_half.is_ge(),
        Rounding::Down => false,
        Rounding::Up => true,
        Rounding::Floor => is_negative,
        Rounding::Ceiling => !is_negative,
    };
    match goes_away && rest != BigInt::ZERO {
        true if is_negative => kept - 1,
        true => kept + 1,
        false => kept,
    }
}

impl fmt::Display for TooManyDigits {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "arithmetic takes a Decimal of {MAX_DIGITS} digits at most")
    }
}

impl std::error::Error for TooManyDigits {}
