use fastrand::Rng;

use crate::{Decimal, Result};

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
