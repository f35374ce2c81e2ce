use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::{like::LikePattern, program::MAX_EXPRESSION_BYTES, *};
use crate::event::testing::{event, seeded};

/// The result and the error, on an event whose attributes are all text.
fn outcome(source: &str, attributes: &[(&str, &str)]) -> Json {
    let (expression, event) = (source.parse::<Expression>().unwrap(), event(attributes));
    match expression.evaluate(&FilterInput::new(&event), &mut WorkBudget::default()) {
        Ok(value) => json!([value, null]),
        Err(failure) => json!([failure.value.unwrap(), failure.kind]),
    }
}

fn refusal(source: &str) -> String {
    source.parse::<Expression>().unwrap_err().to_string()
}

#[test]
fn text_attributes_are_cast_as_the_specification_says() {
    let attributes = [("amount", "250"), ("price", "9.50"), ("urgent", "True"), ("2fa", "007")];
    for (source, expected) in [
        ("amount > 100 AND AMOUNT <= '250'", json!([true, null])),
        ("amount", json!(["250", null])),
        ("urgent = true AND urgent", json!([true, null])),
        ("true = urgent", json!([false, null])),
        ("2fa = 7", json!([true, null])),
        ("2fa IN (7)", json!([false, null])),
        ("price > 9 AND price < 10 AND price != 1", json!([true, null])),
        ("price = 9.5 AND price < 3000000000", json!([true, null])),
        ("price + 1 > 1", json!([false, "cast"])),
        ("urgent > 1", json!([false, "cast"])),
        ("1 IN (1, urgent)", json!([false, "cast"])),
        ("absent = 1 OR true", json!([false, "missingAttribute"])),
        ("EXISTS absent AND absent = 1 OR true", json!([true, null])),
    ] {
        assert_eq!(outcome(source, &attributes), expected, "{source}");
    }
}

#[test]
fn corners_that_the_test_kit_leaves_out() {
    for (source, expected) in [
        ("true OR true AND false", json!([false, null])),
        ("false AND true OR true", json!([true, null])),
        ("1 AND 2", json!([true, null])),
        ("\u{feff} 4 -1\n", json!([3, null])),
        ("+4-+1", json!([3, null])),
        ("2147483647 + 1", json!([0, "math"])),
        ("-2147483648 / -1", json!([0, "math"])),
        ("-2147483648 % -1", json!([0, null])),
        ("--2147483648", json!([0, "math"])),
        ("-7 % 2", json!([-1, null])),
        ("'it''s' = \"it's\"", json!([true, null])),
        ("LENGTH('São')", json!([3, null])),
        ("RIGHT('ação', 3)", json!(["ção", null])),
        ("SUBSTRING('ação', -4, 2)", json!(["aç", null])),
        ("SUBSTRING('abc', 1, -1)", json!(["", "functionEvaluation"])),
        ("SUBSTRING('abc', -2147483648)", json!(["", "functionEvaluation"])),
        ("UPPER(LEFT('abc', -1))", json!(["", "functionEvaluation"])),
        ("1 IN (1) NOT LIKE 'f%'", json!([true, null])),
    ] {
        assert_eq!(outcome(source, &[]), expected, "{source}");
    }
}

#[test]
fn a_refusal_says_where_and_what_was_expected() {
    for (source, expected) in [
        ("", "1: expected a value, found the end"),
        ("'é' == 1", "6: expected a value, found `=`"),
        ("a = 'b", "5: expected a value, found a string with no closing quote"),
        ("(a, b)", "3: expected an operator or `)`, found `,`"),
        ("a IN ()", "7: expected a value, found `)`"),
        ("a IN (1 2)", "9: expected an operator, `,` or `)`, found `2`"),
        ("a NOT b", "7: expected `LIKE` or `IN`, found `b`"),
        ("a LIKE b", "8: expected a pattern in quotes, found `b`"),
        ("EXISTS and", "8: expected an attribute name, found `and`"),
        ("a_b", "1: expected a name of letters and digits only, found `a_b`"),
        ("a > 1.", "6: expected an operator or the end, found `.`"),
        ("true OR size(a)", "9: unknown function `size`; expected one of ABS, "),
        ("size(a) +", "10: expected a value"),
        ("substring(a)", "1: SUBSTRING takes 2 or 3 arguments, not 1"),
    ] {
        assert!(refusal(source).starts_with(&format!("at character {expected}")), "{}", refusal(source));
    }
}

#[test]
fn the_deepest_and_longest_expressions_fit_a_small_stack() {
    let checks = || {
        for (open, close) in [("(", ")"), ("NOT ", ""), ("1 OR 1 = 1 + 1 * -ABS(", ")"), ("true IN (", ")")] {
            let nested = |depth: usize| format!("{}true{}", open.repeat(depth), close.repeat(depth));
            assert_eq!(outcome(&nested(32), &[]), json!([true, null]));
            assert!(refusal(&nested(33)).contains("32 levels"));
            assert!(refusal(&open.repeat(MAX_EXPRESSION_BYTES / open.len())).contains("32 levels"));
        }
        assert_eq!(outcome(&format!("10{}", "+1".repeat(4095)), &[]), json!([4105, null]));
        assert!(refusal(&format!("100{}", "+1".repeat(4095))).contains("8192 bytes"));
        assert_eq!(outcome(&format!("1{}", " AND 1".repeat(1365)), &[]), json!([true, null]));
        assert_eq!(outcome(&format!("1{}", " IN(1)".repeat(1365)), &[]), json!([true, null]));
    };
    std::thread::Builder::new().stack_size(512 * 1024).spawn(checks).unwrap().join().unwrap();
}

#[test]
fn work_is_bounded_but_any_one_pattern_gets_its_answer() {
    let long = "a".repeat(65_000);
    let on_long = |source: String| outcome(&source, &[("x", &long)]);
    assert_eq!(on_long(format!("x LIKE '{}%b%'", "%a".repeat(4000))), json!([false, null]));
    assert_eq!(on_long(format!("x LIKE '%{}b%'", "a_".repeat(4000))), json!([false, null]));
    assert_eq!(on_long("x = 'b' OR x LIKE 'b%' OR ".repeat(300) + "true"), json!([true, null]));
    assert_eq!(on_long("LENGTH(CONCAT(x, x))".into()), json!([130_000, null]));
    assert_eq!(on_long(format!("CONCAT(x{})", ",x".repeat(4000))), json!(["", "generic"]));
    assert_eq!(
        on_long(format!("{}x{}", "CONCAT_WS(".repeat(30), ",1,1,1)".repeat(30))),
        json!(["", "generic"])
    );
    for scan in ["x LIKE '%b%'", "x != x", "LOWER(x) = ''", "LENGTH(x) = 0"] {
        assert_eq!(on_long([scan; 20].join(" OR ")), json!([false, "generic"]), "{scan}");
    }
}

/// `LIKE` by its definition: which lengths of the text each further piece of the pattern can cover.
fn reference_like(pattern: &str, text: &str) -> bool {
    let (mut pattern, text) = (pattern.chars().peekable(), Vec::from_iter(text.chars()));
    let mut covered = Vec::from_iter((0..=text.len()).map(|length| length == 0));
    while let Some(piece) = pattern.next() {
        let escaped = pattern.next_if(|next| piece == '\\' && "%_".contains(*next));
        let fits = |length: usize| match piece {
            '%' => covered[..=length].contains(&true),
            _ => {
                length > 0
                    && covered[length - 1]
                    && (piece == '_' || escaped.unwrap_or(piece) == text[length - 1])
            }
        };
        covered = (0..=text.len()).map(fits).collect();
    }
    covered[text.len()]
}

/// Arithmetic with only the parentheses it needs, its precedence, and its value unless it fails.
fn arithmetic() -> impl Strategy<Value = (String, u8, Option<i32>)> {
    let leaf = prop_oneof![9 => -9..9, 1 => any::<i32>()].prop_map(|n: i32| (n.to_string(), 2, Some(n)));
    leaf.prop_recursive(6, 40, 2, |inner| {
        (inner.clone(), "[-+*/%]", "[ \n]?", inner).prop_map(|(left, operator, space, right)| {
            let precedence = u8::from(!"+-".contains(&operator));
            let value = left.2.zip(right.2).and_then(|(left, right)| {
                let (left, right) = (i64::from(left), i64::from(right));
                let exact = match &*operator {
                    "+" => left + right,
                    "-" => left - right,
                    "*" => left * right,
                    "/" => left.checked_div(right)?,
                    _ => left.checked_rem(right)?,
                };
                exact.try_into().ok()
            });
            let wrap = |text: String, needed| if needed { format!("({text})") } else { text };
            let (left, right) = (wrap(left.0, left.1 < precedence), wrap(right.0, right.1 <= precedence));
            (format!("{left}{space}{operator}{space}{right}"), precedence, value)
        })
    })
}

/// Any sentence of the grammar, whatever its types.
fn sentence() -> impl Strategy<Value = String> {
    "true|FALSE|-?[0-9]{1,9}|'[aé1 ]{0,3}'|id|Absent|EXISTS id".prop_recursive(5, 40, 3, |inner| {
        let three = (inner.clone(), inner.clone(), inner);
        (three, "AND|or|Xor|=|!=|<>|<=?|>=?|[-+*/%]", 0..8usize).prop_map(|((a, b, c), operator, form)| {
            match form {
                0 => format!("NOT {a}"),
                1 => format!("-({a})"),
                2 => format!("{a} NOT IN ({b}, {c})"),
                3 => format!("{a} LIKE '%1_'"),
                4 => format!("SUBSTRING({a}, {b}, {c})"),
                5 => format!("concat_ws({a}, RIGHT({b}, {c}))"),
                _ => format!("{a} {operator} {b}"),
            }
        })
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn like_agrees_with_its_definition(pattern in r"[aé%%_\\]{0,7}", text in r"[aé]{0,6}|[aé%_\\]{0,4}") {
        prop_assert_eq!(LikePattern::new(&pattern).matches(&text), reference_like(&pattern, &text));
    }

    #[test]
    fn like_follows_parts_longer_than_a_word(text in "[aé]{200}", start in 0..40usize, length in 60..160usize, odd in 0..300usize) {
        let piece = |(at, c)| if at == odd { 'a' } else if at % 3 == 0 { '_' } else { c };
        let pattern = format!("%{}%", String::from_iter(text.chars().skip(start).take(length).enumerate().map(piece)));
        prop_assert_eq!(LikePattern::new(&pattern).matches(&text), reference_like(&pattern, &text));
    }

    #[test]
    fn arithmetic_keeps_its_precedence((source, _, value) in arithmetic()) {
        prop_assert_eq!(outcome(&source, &[]), value.map_or(json!([0, "math"]), |value| json!([value, null])));
    }

    #[test]
    fn a_quoted_string_reads_back(text in "[a'\"é %]{0,8}", quote in "['\"]", doubled: bool) {
        let escaped = text.replace(&quote, &format!("{}{quote}", if doubled { &quote } else { "\\" }));
        prop_assert_eq!(outcome(&format!("{quote}{escaped}{quote}"), &[]), json!([text, null]));
    }

    #[test]
    fn every_sentence_parses_and_parentheses_change_nothing(source in sentence()) {
        prop_assert_eq!(outcome(&source, &[]), outcome(&format!("( {source}\t)"), &[]));
    }

    #[test]
    fn a_damaged_sentence_runs_or_is_refused_at_a_place_in_it(source in sentence(), at: usize, damage in r#"[(),'"\\é+-]?|\PC"#) {
        let mut characters = Vec::from_iter(source.chars());
        let at = at % characters.len();
        characters.splice(at..=at, damage.chars());
        let source = String::from_iter(&characters);
        match source.parse::<Expression>() {
            Ok(_) => prop_assert!(!outcome(&source, &[])[0].is_null()),
            Err(error) => prop_assert!((1..=characters.len() + 1).contains(&error.position)),
        }
    }
}
