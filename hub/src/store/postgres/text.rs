//! Makes the hub's own text, which may quote anything, fit the database's encoding.

use std::borrow::Cow;

/// The characters that a database can hold. None can hold NUL.
#[derive(Clone, Copy)]
pub(in crate::store) struct Charset {
    highest: char,
}

impl Charset {
    /// `encoding` is Postgres' name for it. Every encoding of a server has ASCII.
    pub fn of(encoding: &str) -> Self {
        let highest = match encoding {
            "UTF8" | "SQL_ASCII" => char::MAX,
            "LATIN1" => '\u{ff}',
            _ => '\u{7f}',
        };
        Self { highest }
    }

    /// Writes each character that does not fit as JSON escapes it, so JSON text keeps its meaning.
    pub fn fit(self, text: &str) -> Cow<'_, str> {
        let fits = |c: char| c != '\0' && c <= self.highest;
        if text.chars().all(fits) {
            return text.into();
        }
        let mut fitted = String::with_capacity(text.len());
        for c in text.chars() {
            if fits(c) {
                fitted.push(c);
            } else {
                fitted.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            }
        }
        fitted.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_is_escaped_as_in_json() {
        let fit = |encoding| Charset::of(encoding).fit("é€😀\0").into_owned();
        assert_eq!(fit("UTF8"), r"é€😀\u0000");
        assert_eq!(fit("LATIN1"), r"é\u20ac\ud83d\ude00\u0000");
        assert_eq!(serde_json::from_str::<String>(&format!(r#""{}""#, fit("EUC_JP"))).unwrap(), "é€😀\0");
    }
}
