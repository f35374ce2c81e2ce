//! JSON for people to read. Only white space changes, so numbers and the order of members stay as they came.

/// Deeper levels are not indented further, so the text grows by a bounded factor.
const DEEPEST: usize = 12;

/// `None` if the text is not JSON.
pub fn indent(json: &str) -> Option<String> {
    serde_json::from_str::<&serde_json::value::RawValue>(json).ok()?;
    let (mut out, mut depth, mut last, mut chars) = (String::new(), 0, ',', json.chars());
    while let Some(next) = chars.find(|c| !c.is_ascii_whitespace()) {
        let (has_opened, closes) = (matches!(last, '{' | '['), matches!(next, '}' | ']'));
        depth = depth + usize::from(has_opened) - usize::from(closes);
        if has_opened != closes || (last == ',' && depth > 0) {
            out.push('\n');
            out.extend(std::iter::repeat_n("  ", depth.min(DEEPEST)));
        }
        out.push(next);
        match next {
            ':' => out.push(' '),
            '"' => {
                while let Some(inner) = chars.next() {
                    out.push(inner);
                    match inner {
                        '\\' => out.extend(chars.next()),
                        '"' => break,
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        last = next;
    }
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_lays_out_as_serde_does_and_keeps_every_number() {
        for json in [r#"{"a":[1,{},[],[[2]],{"b\"{,:":"\\"}], "c" : null}"#, "[ ]", " 12 ", r#""a, b""#] {
            assert_eq!(indent(json).unwrap(), format!("{:#}", json.parse::<serde_json::Value>().unwrap()));
        }
        assert_eq!(
            indent("[1.10,12345678901234567890123]").unwrap(),
            "[\n  1.10,\n  12345678901234567890123\n]"
        );
        assert_eq!(indent("<html>"), None);
    }
}
