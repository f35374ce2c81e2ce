//! Splits an expression into tokens. It cannot fail: the parser knows better what was expected.

use winnow::{
    Parser, Result,
    combinator::{alt, delimited, repeat},
    token::{any, none_of, take_while},
};

#[derive(Clone, Debug, PartialEq)]
pub enum TokenKind {
    /// A keyword, a name or digits.
    Word,
    /// A string literal, with its value.
    Text(String),
    /// An operator, or any other character. A quote here is one that is never closed.
    Symbol,
    End,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    /// As written.
    pub text: &'a str,
    pub offset: usize,
}

impl<'a> Token<'a> {
    /// The first token at or after `offset`.
    pub fn at(source: &'a str, offset: usize) -> Self {
        let rest = source[offset..].trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let (kind, text) = kind.with_taken().parse_next(&mut &*rest).unwrap_or((TokenKind::End, ""));
        Self { kind, text, offset: source.len() - rest.len() }
    }

    /// Whether it is this keyword or symbol.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn end(&self) -> usize {
        self.offset + self.text.len()
    }

    pub fn is_digits(&self) -> bool {
        self.kind == TokenKind::Word && self.text.bytes().all(|byte| byte.is_ascii_digit())
    }

    /// How an error message names it.
    pub fn describe(&self) -> String {
        match self.kind {
            TokenKind::End => "the end".into(),
            TokenKind::Text(_) => "a string".into(),
            _ if self.is("'") || self.is("\"") => "a string with no closing quote".into(),
            _ if self.is(".") => "`.` (the event's data cannot be read)".into(),
            _ => format!("`{}`", self.text.chars().take(40).flat_map(char::escape_debug).collect::<String>()),
        }
    }
}

fn kind(input: &mut &str) -> Result<TokenKind> {
    alt((
        take_while(1.., |c: char| c.is_ascii_alphanumeric() || c == '_').value(TokenKind::Word),
        alt((|input: &mut &str| string('\'', input), |input: &mut &str| string('"', input)))
            .map(TokenKind::Text),
        alt(("<=", ">=", "<>", "!=")).value(TokenKind::Symbol),
        any.value(TokenKind::Symbol),
    ))
    .parse_next(input)
}

/// A quote is escaped by a backslash or by doubling. Any other backslash stays, for `LIKE` to read.
fn string(quote: char, input: &mut &str) -> Result<String> {
    let piece = alt((
        (alt(('\\', quote)), quote).take().map(|pair: &str| &pair[1..]),
        ('\\', any).take(),
        none_of([quote, '\\']).take(),
    ));
    delimited(quote, repeat(0.., piece).fold(String::new, |text, piece| text + piece), quote)
        .parse_next(input)
}
