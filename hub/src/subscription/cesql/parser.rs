//! The grammar, by precedence climbing. A chain of operators is a loop; only parentheses go deeper.

use super::{
    ErrorKind,
    functions::Function,
    lexer::{Token, TokenKind},
    like::LikePattern,
    mixing::Chain,
    program::{MAX_EXPRESSION_BYTES, Operator, Program, Step},
};

type Result<T = ()> = std::result::Result<T, SyntaxError>;

const KEYWORDS: [&str; 9] = ["AND", "OR", "XOR", "NOT", "LIKE", "EXISTS", "IN", "TRUE", "FALSE"];
const OPERATORS: [(&str, Operator); 15] = [
    ("AND", Operator::And),
    ("OR", Operator::Or),
    ("XOR", Operator::Xor),
    ("=", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<>", Operator::NotEqual),
    ("<", Operator::Less),
    ("<=", Operator::LessOrEqual),
    (">", Operator::Greater),
    (">=", Operator::GreaterOrEqual),
    ("+", Operator::Add),
    ("-", Operator::Subtract),
    ("*", Operator::Multiply),
    ("/", Operator::Divide),
    ("%", Operator::Remainder),
];

/// The limit on parentheses within an expression, and also on filters within filters.
pub const MAX_NESTING: usize = 32;

/// Why a text is not an expression.
#[derive(Debug, thiserror::Error)]
#[error("at character {position}: {problem}")]
pub struct SyntaxError {
    pub kind: ErrorKind,
    /// Counted from 1.
    pub position: usize,
    pub problem: String,
}

impl SyntaxError {
    fn new(source: &str, offset: usize, problem: impl Into<String>) -> Self {
        let position = source.char_indices().take_while(|(at, _)| *at < offset).count() + 1;
        Self { kind: ErrorKind::Parse, position, problem: problem.into() }
    }
}

struct Parser<'a> {
    source: &'a str,
    next: Token<'a>,
    /// Where the token before `next` ended.
    last_end: usize,
    depth: usize,
    program: Program,
    /// The first call that fits no function. A fault in the syntax is reported before it.
    bad_call: Option<SyntaxError>,
    /// See [`ambiguity`].
    ambiguity: Option<String>,
}

pub fn parse(source: &str) -> Result<Program> {
    let Parser { mut program, bad_call, .. } = read(source)?;
    program.steps.shrink_to_fit();
    bad_call.map_or(Ok(program), Err)
}

/// Advice on the first chain that mixes logical operators.
pub fn ambiguity(source: &str) -> Option<String> {
    read(source).ok()?.ambiguity
}

fn read(source: &str) -> Result<Parser<'_>> {
    if source.len() > MAX_EXPRESSION_BYTES {
        let limit = format!("a CESQL expression may be {MAX_EXPRESSION_BYTES} bytes at most");
        return Err(SyntaxError::new(source, MAX_EXPRESSION_BYTES, limit));
    }
    let next = Token::at(source, 0);
    let mut parser = Parser {
        source,
        next,
        last_end: 0,
        depth: 0,
        program: Program::default(),
        bad_call: None,
        ambiguity: None,
    };
    parser.expression(0)?;
    if parser.next.kind != TokenKind::End {
        return Err(parser.expected("an operator or the end"));
    }
    Ok(parser)
}

impl<'a> Parser<'a> {
    /// Operands, joined by operators of at least this precedence.
    fn expression(&mut self, precedence: u8) -> Result {
        let (mut chain, mut operand_start) = (Chain::default(), self.next.offset);
        self.operand()?;
        while let Some(&(_, operator)) = OPERATORS
            .iter()
            .find(|(text, operator)| self.next.is(text) && operator.precedence() >= precedence)
        {
            let operand_end = self.last_end;
            self.advance();
            if operator.precedence() == Operator::And.precedence() {
                chain.operands.push(operand_start..operand_end);
                chain.operators.push(operator);
                operand_start = self.next.offset;
            }
            let shortcut = matches!(operator, Operator::And | Operator::Or).then(|| {
                self.program.steps.push(Step::Shortcut { when: false, to: 0 });
                self.program.steps.len() - 1
            });
            self.expression(operator.precedence() + 1)?;
            self.program.steps.push(Step::Binary(operator));
            if let Some(at) = shortcut {
                let to = self.program.steps.len() as u16;
                self.program.steps[at] = Step::Shortcut { when: operator == Operator::Or, to };
            }
        }
        if chain.operators.len() > 1 && self.ambiguity.is_none() {
            chain.operands.push(operand_start..self.last_end);
            self.ambiguity = chain.advice(self.source);
        }
        Ok(())
    }

    /// A value, with any `NOT` and `-` before it, then any `LIKE` and `IN` after it.
    fn operand(&mut self) -> Result {
        let mut prefixes = Vec::new();
        while self.next.is("NOT") || (self.next.is("-") && !self.is_at_signed_integer()) {
            self.check_nesting(prefixes.len())?;
            prefixes.push(if self.advance().is("-") { Step::Negate } else { Step::Not });
        }
        let value = self.value()?;
        self.program.steps.extend(value.into_iter().chain(prefixes.into_iter().rev()));
        loop {
            let negated = self.accept("NOT");
            let step = if self.accept("LIKE") {
                let TokenKind::Text(pattern) = &self.next.kind else {
                    return Err(self.expected("a pattern in quotes"));
                };
                self.program.patterns.push(LikePattern::new(pattern));
                self.advance();
                Step::Like { pattern: self.program.patterns.len() as u16 - 1, negated }
            } else if self.accept("IN") {
                Step::In { items: self.parenthesized(1, u16::MAX)?, negated }
            } else if negated {
                return Err(self.expected("`LIKE` or `IN`"));
            } else {
                return Ok(());
            };
            self.program.steps.push(step);
        }
    }

    /// Returns the step that ends the value. One in parentheses needs none.
    fn value(&mut self) -> Result<Option<Step>> {
        let step = if self.next.is("(") {
            return self.parenthesized(1, 1).map(|_| None);
        } else if let TokenKind::Text(text) = &self.next.kind {
            let span = self.program.keep(text);
            self.advance();
            Step::Text(span)
        } else if self.next.is_digits() || self.is_at_signed_integer() {
            self.number()
        } else if self.next.is("TRUE") || self.next.is("FALSE") {
            Step::Boolean(self.advance().is("TRUE"))
        } else if self.accept("EXISTS") {
            let name = self.attribute("an attribute name")?;
            Step::Exists(self.program.keep(&name))
        } else if self.is_at_name() && Token::at(self.source, self.next.end()).is("(") {
            return self.call();
        } else {
            let name = self.attribute("a value")?;
            Step::Attribute(self.program.keep(&name))
        };
        Ok(Some(step))
    }

    /// An integer, or beyond the specification a larger one or one with a fraction.
    fn number(&mut self) -> Step {
        let start = self.next.offset;
        if !self.advance().is_digits() {
            self.advance();
        }
        if self.next.is(".") && self.next.offset == self.last_end && self.touches_digits() {
            self.advance();
            self.advance();
        }
        let text = &self.source[start..self.last_end];
        text.parse().map_or_else(|_| Step::Number(self.program.keep(text)), Step::Integer)
    }

    fn attribute(&mut self, expected: &str) -> Result<String> {
        match self.is_at_name() {
            false => Err(self.expected(expected)),
            true if self.next.text.contains('_') => Err(self.expected("a name of letters and digits only")),
            true => Ok(self.advance().text.to_ascii_lowercase()),
        }
    }

    fn call(&mut self) -> Result<Option<Step>> {
        let name = self.advance();
        let arguments = self.parenthesized(0, u16::MAX)?;
        let function = Function::find(name.text, arguments).map_err(|problem| {
            self.bad_call.get_or_insert_with(|| SyntaxError {
                kind: ErrorKind::MissingFunction,
                ..SyntaxError::new(self.source, name.offset, problem)
            });
        });
        Ok(function.ok().map(|function| Step::Call { function, arguments }))
    }

    /// Expressions between parentheses, with commas. Returns how many.
    fn parenthesized(&mut self, least: u16, most: u16) -> Result<u16> {
        self.check_nesting(self.depth)?;
        if !self.accept("(") {
            return Err(self.expected("`(`"));
        }
        if least == 0 && self.accept(")") {
            return Ok(0);
        }
        self.depth += 1;
        let mut count = 0;
        while count == 0 || (count < most && self.accept(",")) {
            self.expression(0)?;
            count += 1;
        }
        self.depth -= 1;
        match self.accept(")") {
            true => Ok(count),
            false if count < most => Err(self.expected("an operator, `,` or `)`")),
            false => Err(self.expected("an operator or `)`")),
        }
    }

    fn check_nesting(&self, depth: usize) -> Result {
        if depth < MAX_NESTING {
            return Ok(());
        }
        let limit = format!("an expression's nesting may be {MAX_NESTING} levels at most");
        Err(SyntaxError::new(self.source, self.next.offset, limit))
    }

    fn is_at_name(&self) -> bool {
        self.next.kind == TokenKind::Word
            && !self.next.is_digits()
            && !KEYWORDS.iter().any(|word| self.next.is(word))
    }

    /// A sign that touches its digits is part of the number. Otherwise -2147483648 would overflow.
    fn is_at_signed_integer(&self) -> bool {
        (self.next.is("-") || self.next.is("+")) && self.touches_digits()
    }

    /// Whether digits follow the next token with no space between.
    fn touches_digits(&self) -> bool {
        let after = Token::at(self.source, self.next.end());
        after.is_digits() && after.offset == self.next.end()
    }

    fn advance(&mut self) -> Token<'a> {
        self.last_end = self.next.end();
        std::mem::replace(&mut self.next, Token::at(self.source, self.last_end))
    }

    fn accept(&mut self, text: &str) -> bool {
        self.next.is(text).then(|| self.advance()).is_some()
    }

    fn expected(&self, what: &str) -> SyntaxError {
        let problem = format!("expected {what}, found {}", self.next.describe());
        SyntaxError::new(self.source, self.next.offset, problem)
    }
}
