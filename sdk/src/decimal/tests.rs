use fastrand::Rng;

use crate::{Decimal, Result, Rounding};

#[test]
fn orders_what_floats_cannot() -> Result<()> {
    let nines = "9".repeat(100);
    let ascending = [
        "-1e9223372036854775807",
        "-10",
        "-9.99",
        "-1e-400",
        "0",
        "1e-9223372036854775808",
        "0.1",
        "0.10000000000000000000000001",
        "9007199254740992",
        "9007199254740993",
        &nines,
        "1e100",
        "1e400",
        "1e9223372036854775807",
        "10e9223372036854775807",
    ];
    for (i, left) in ascending.iter().enumerate() {
        for (j, right) in ascending.iter().enumerate() {
            assert_eq!(left.parse::<Decimal>()?.cmp(&right.parse()?), i.cmp(&j), "{left} {right}");
        }
    }
    assert_eq!("-0.00".parse::<Decimal>()?, "0e7".parse()?);
    Ok(())
}

#[test]
fn refuses_what_is_not_a_number() {
    let texts = [
        "",
        "-",
        ".5",
        "5.",
        "1,000",
        " 1",
        "1 ",
        "1e",
        "1e+",
        "1e1.5",
        "--1",
        "NaN",
        "0x10",
        "١",
        "1e9223372036854775808",
    ];
    for text in texts {
        assert!(text.parse::<Decimal>().is_err(), "{text:?}");
    }
}

#[test]
fn json_keeps_every_digit() -> Result<()> {
    let read: Vec<Decimal> = serde_json::from_str(r#"[73786976294838206465, "2.50", "\u0031", 1e999]"#)?;
    assert_eq!(serde_json::to_string(&read)?, r#"["73786976294838206465","2.50","1","1e999"]"#);
    for json in ["null", "true", "[1]", r#""one""#] {
        assert!(serde_json::from_str::<Decimal>(json).is_err(), "{json}");
    }
    Ok(())
}

/// Writes `units` with a random point, exponent and padding.
fn spell(units: i64, rng: &mut Rng) -> String {
    let zeros = rng.usize(0..4);
    let digits = ["0".repeat(rng.usize(0..4)), units.unsigned_abs().to_string(), "0".repeat(zeros)].concat();
    let (whole, fraction) = digits.split_at(rng.usize(1..=digits.len()));
    let point = if fraction.is_empty() { "" } else { "." };
    let sign = if units < 0 { "-" } else { "" };
    match fraction.len() as i64 - zeros as i64 {
        0 => format!("{sign}{whole}{point}{fraction}"),
        power => format!("{sign}{whole}{point}{fraction}e{power}"),
    }
}

#[test]
fn any_spelling_compares_as_the_integer_does() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let a = rng.i64(..) >> rng.u32(1..64);
        let b = if rng.bool() { a + rng.i64(-1..=1) } else { rng.i64(..) >> rng.u32(1..64) };
        let (left, right) = (spell(a, &mut rng), spell(b, &mut rng));
        assert_eq!(left.parse::<Decimal>()?.cmp(&right.parse()?), a.cmp(&b), "{left} {right}");
    }
    Ok(())
}

#[test]
fn any_spelling_computes_as_the_integer_does() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for _ in 0..2_000 {
        let [a, b] = [(); 2].map(|()| rng.i64(..) >> rng.u32(1..64));
        let (left, right): (Decimal, Decimal) = (spell(a, &mut rng).parse()?, spell(b, &mut rng).parse()?);
        let (a, b) = (i128::from(a), i128::from(b));
        for (got, expected) in
            [(left.add(&right)?, a + b), (left.sub(&right)?, a - b), (left.mul(&right)?, a * b)]
        {
            assert_eq!(got, expected.to_string().parse()?, "{left} {right}");
        }
    }
    assert_eq!("1.10".parse::<Decimal>()?.sub(&"1.2".parse()?)?.to_string(), "-0.10");
    assert!("1e999999999".parse::<Decimal>()?.add(&"1".parse()?).is_err());
    assert!("1".parse::<Decimal>()?.round(u32::MAX, Rounding::Up).is_err());
    Ok(())
}

#[test]
fn rounds_each_way() -> Result<()> {
    use Rounding::*;
    for (text, expected) in [
        ("2.345", "2.34 2.35 2.34 2.35 2.34 2.35"),
        ("2.355", "2.36 2.36 2.35 2.36 2.35 2.36"),
        ("-2.345", "-2.34 -2.35 -2.34 -2.35 -2.35 -2.34"),
        ("-0.001", "0.00 0.00 0.00 -0.01 -0.01 0.00"),
        ("9.9951", "10.00 10.00 9.99 10.00 9.99 10.00"),
        ("1e1", "10.00 10.00 10.00 10.00 10.00 10.00"),
    ] {
        let number: Decimal = text.parse()?;
        let round = |mode| number.round(2, mode).expect("it is short").to_string();
        assert_eq!([HalfEven, HalfUp, Down, Up, Floor, Ceiling].map(round).join(" "), expected);
    }
    Ok(())
}

#[test]
fn divides_to_a_number_of_places() -> Result<()> {
    use Rounding::*;
    for (dividend, divisor, expected) in [
        ("100", "3", "33.33 33.33 33.33 33.34 33.33 33.34"),
        ("1", "-8", "-0.12 -0.13 -0.12 -0.13 -0.13 -0.12"),
        ("-0.00375", "-1e-2", "0.38 0.38 0.37 0.38 0.37 0.38"),
        ("0", "-7", "0.00 0.00 0.00 0.00 0.00 0.00"),
    ] {
        let (dividend, divisor): (Decimal, Decimal) = (dividend.parse()?, divisor.parse()?);
        let divide = |mode| dividend.div(&divisor, 2, mode).ok().flatten().expect("it is short").to_string();
        assert_eq!([HalfEven, HalfUp, Down, Up, Floor, Ceiling].map(divide).join(" "), expected);
    }
    assert_eq!("1".parse::<Decimal>()?.div(&"0.0".parse()?, 2, Up)?, None);
    Ok(())
}
