//! Words, numbers, strings and punctuation, and errors that quote the source.

use std::fmt::Display;

use super::Parser;
use quantize_base::error::{Error, Result, error};
use quantize_ir::Position;

/// Far beyond what exporters write, and well within the stack of a small thread.
pub const MAX_DEPTH: usize = 200;

/// A place in the text.
#[derive(Clone, Copy)]
pub struct Mark {
    pub offset: usize,
    pub line: u32,
    pub line_start: usize,
}

impl Mark {
    pub fn position(self) -> Position {
        Position { line: self.line, column: (self.offset - self.line_start + 1).try_into().unwrap_or(u32::MAX) }
    }
}

pub fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'a> Parser<'a> {
    pub(super) fn rest(&self) -> &'a [u8] {
        &self.text[self.at.offset..]
    }

    /// The next byte, even if it is a space; zero at the end.
    pub(super) fn adjacent(&self) -> u8 {
        self.text.get(self.at.offset).copied().unwrap_or(0)
    }

    /// Skips spaces and comments, and returns the byte after them; zero at the end.
    pub(super) fn peek(&mut self) -> u8 {
        loop {
            match self.adjacent() {
                b' ' | b'\t' | b'\r' => self.at.offset += 1,
                b'\n' => {
                    self.at.offset += 1;
                    self.at.line = self.at.line.saturating_add(1);
                    self.at.line_start = self.at.offset;
                }
                b'/' if self.rest().starts_with(b"//") => {
                    self.at.offset += memchr::memchr(b'\n', self.rest()).unwrap_or(self.rest().len());
                }
                byte => return byte,
            }
        }
    }

    /// The place of the next token.
    pub(super) fn mark(&mut self) -> Mark {
        self.peek();
        self.at
    }

    pub(super) fn at_end(&mut self) -> bool {
        self.mark().offset == self.text.len()
    }

    /// Consumes `token`, which is punctuation or a whole word, if it comes next.
    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.peek();
        let Some(after) = self.rest().strip_prefix(token.as_bytes()) else { return false };
        let splits_word =
            token.bytes().last().is_some_and(is_word_byte) && after.first().copied().is_some_and(is_word_byte);
        if !splits_word {
            self.at.offset += token.len();
        }
        !splits_word
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(format_args!("`{token}`"))) }
    }

    /// Consumes the words and punctuation of `phrase`, however they are spaced.
    pub(super) fn expect_phrase(&mut self, phrase: &str) -> Result<()> {
        for token in tokens_of(phrase) {
            self.expect(token)?;
        }
        Ok(())
    }

    /// Consumes all of `phrase`, or nothing.
    pub(super) fn eat_phrase(&mut self, phrase: &str) -> bool {
        let start = self.at;
        let found = tokens_of(phrase).all(|token| self.eat(token));
        if !found {
            self.at = start;
        }
        found
    }

    /// Consumes the adjacent ASCII bytes that `accept` takes.
    pub(super) fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.iter().position(|&byte| !accept(byte)).unwrap_or(rest.len());
        self.at.offset += length;
        str::from_utf8(&rest[..length]).unwrap_or_default()
    }

    /// The next word, which is empty if something else comes.
    pub(super) fn word(&mut self) -> &'a str {
        if self.peek().is_ascii_alphabetic() || self.adjacent() == b'_' { self.take_while(is_word_byte) } else { "" }
    }

    pub(super) fn expect_word(&mut self, what: &str) -> Result<&'a str> {
        Some(self.word()).filter(|word| !word.is_empty()).ok_or_else(|| self.expected(what))
    }

    /// A name such as `%0` or `#loc3`, with its `sigil`.
    pub(super) fn sigil_name(&mut self, sigil: u8, what: &str) -> Result<&'a str> {
        let start = self.mark();
        if self.adjacent() == sigil {
            self.at.offset += 1;
            if !self.take_while(|byte| is_word_byte(byte) || byte == b'-').is_empty() {
                return Ok(str::from_utf8(&self.text[start.offset..self.at.offset]).unwrap_or_default());
            }
        }
        self.at = start;
        Err(self.expected(what))
    }

    /// A word or a string.
    pub(super) fn key(&mut self, what: &str) -> Result<String> {
        if self.peek() != b'"' {
            return self.expect_word(what).map(str::to_owned);
        }
        let start = self.at;
        String::from_utf8(self.string()?).map_err(|_| self.error_at(start, "this name is not valid UTF-8"))
    }

    /// `@name` or `@"name"`.
    pub(super) fn symbol(&mut self) -> Result<String> {
        self.expect("@")?;
        self.key("a name after `@`")
    }

    /// The text of a decimal or hexadecimal number, with its sign.
    pub(super) fn number(&mut self) -> Result<&'a str> {
        let start = self.mark();
        self.at.offset += usize::from(self.adjacent() == b'-');
        if self.rest().starts_with(b"0x") {
            self.at.offset += 2;
            self.take_while(|byte| byte.is_ascii_hexdigit());
        } else if self.take_while(|byte| byte.is_ascii_digit()).is_empty() {
            self.at = start;
            return Err(self.expected("a number"));
        } else {
            self.take_while(|byte| byte.is_ascii_digit() || byte == b'.');
            if let [b'e' | b'E', b'0'..=b'9' | b'+' | b'-', ..] = self.rest() {
                self.at.offset += 2;
                self.take_while(|byte| byte.is_ascii_digit());
            }
        }
        Ok(str::from_utf8(&self.text[start.offset..self.at.offset]).unwrap_or_default())
    }

    pub(super) fn integer<T: TryFrom<i128>>(&mut self) -> Result<T> {
        let start = self.mark();
        let value = parse_integer(self.number()?).ok_or_else(|| self.error_at(start, "expected an integer"))?;
        T::try_from(value).map_err(|_| self.error_at(start, format_args!("{value} is out of range here")))
    }

    /// What stands between the quotes of a string, with its escapes as they are.
    pub(super) fn raw_string(&mut self) -> Result<&'a [u8]> {
        /// A weight can fill hundreds of megabytes, which need not be in memory all at once.
        const WINDOW: usize = 16 << 20;
        let start = self.mark();
        if !self.eat("\"") {
            return Err(self.expected("a string"));
        }
        let mut end = self.at.offset;
        while end < self.text.len() {
            let window = &self.text[end..self.text.len().min(end + WINDOW)];
            match memchr::memchr3(b'"', b'\\', b'\n', window).map(|found| (found, window[found])) {
                Some((found, b'"')) => {
                    self.at.offset = end + found + 1;
                    return Ok(&self.text[start.offset + 1..end + found]);
                }
                Some((found, b'\\')) => end += found + 2,
                Some(_) => return Err(self.error_at(start, "this string has no closing quote on its line")),
                None => {
                    (self.release)(window);
                    end += window.len();
                }
            }
        }
        Err(self.error_at(start, "the file ends inside this string").help(CUT_SHORT))
    }

    pub(super) fn string(&mut self) -> Result<Vec<u8>> {
        let start = self.mark();
        let mut raw = self.raw_string()?;
        let mut bytes = Vec::with_capacity(raw.len());
        while let Some(escape) = memchr::memchr(b'\\', raw) {
            bytes.extend_from_slice(&raw[..escape]);
            raw = &raw[escape + 1..];
            let (byte, length) = match raw {
                [b'n', ..] => (b'\n', 1),
                [b't', ..] => (b'\t', 1),
                [byte @ (b'"' | b'\\'), ..] => (*byte, 1),
                _ => match raw.get(..2).and_then(|digits| const_hex::decode_to_array(digits).ok()) {
                    Some([byte]) => (byte, 2),
                    None => return Err(self.error_at(start, "this string has an unknown escape")),
                },
            };
            bytes.push(byte);
            raw = &raw[length..];
        }
        bytes.extend_from_slice(raw);
        Ok(bytes)
    }

    /// Items between commas, up to and including `close`.
    pub(super) fn list_until<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(format_args!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `[item, item]`.
    pub(super) fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("[")?;
        self.list_until("]", item)
    }

    /// Skips from an opening bracket to its partner.
    pub(super) fn skip_brackets(&mut self) -> Result<()> {
        let start = self.mark();
        let mut open = 0usize;
        loop {
            match self.peek() {
                b'"' => {
                    self.raw_string()?;
                    continue;
                }
                b'-' | b'>' if self.rest().starts_with(b"->") || (open > 1 && self.rest().starts_with(b">=")) => {
                    self.at.offset += 1;
                }
                b'<' if open > 1 && self.rest().starts_with(b"<=") => {}
                b'<' | b'(' | b'[' | b'{' => open += 1,
                _ if open == 0 => return Err(self.expected("`<`")),
                b'>' | b')' | b']' | b'}' => open -= 1,
                0 if self.at_end() => return Err(self.error_at(start, "this bracket is never closed").help(CUT_SHORT)),
                _ => {}
            }
            self.at.offset += 1;
            if open == 0 {
                return Ok(());
            }
        }
    }

    /// Runs `parse` one level deeper.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.reach_depth(self.depth + 1)?;
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    pub(super) fn reach_depth(&mut self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(self.error_at(self.at, format_args!("this is nested more than {MAX_DEPTH} levels deep")));
        }
        self.aliases.count_node(depth);
        Ok(())
    }

    /// An error at the next token, which is not `what` it should be.
    pub(super) fn expected(&mut self, what: impl Display) -> Error {
        if self.at_end() {
            return self.error_at(self.at, format_args!("expected {what}, but the file ends")).help(CUT_SHORT);
        }
        let rest = &self.rest()[..self.rest().len().min(32)];
        let length = 1 + rest[1..].iter().take_while(|&&byte| is_word_byte(byte) || !byte.is_ascii()).count();
        self.error_at(self.at, format_args!("expected {what}, found `{}`", printable(&rest[..length])))
    }

    /// An error that quotes the text around `mark`.
    pub(super) fn error_at(&self, mark: Mark, message: impl Display) -> Error {
        const CONTEXT: usize = 56;
        let start = mark.line_start.max(mark.offset.saturating_sub(CONTEXT));
        let after = &self.text[mark.offset..self.text.len().min(mark.offset + CONTEXT)];
        let end = memchr::memchr2(b'\n', b'\r', after);
        let ellipsis = |clipped| if clipped { "..." } else { "" };
        let before = ellipsis(start > mark.line_start).to_owned() + &printable(&self.text[start..mark.offset]);
        let after = printable(&after[..end.unwrap_or(after.len())]) + ellipsis(end.is_none() && after.len() == CONTEXT);
        let Position { line, column } = mark.position();
        let caret = " ".repeat(before.chars().count());
        error!("{message}").at_line(line, Some(column)).note(format!("| {before}{after}\n| {caret}^"))
    }
}

const CUT_SHORT: &str = "the file may have been cut short while it was written or copied";

/// Control characters would act on the terminal.
fn printable(bytes: &[u8]) -> String {
    quantize_base::wording::printable(&String::from_utf8_lossy(bytes))
}

fn tokens_of(mut phrase: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        phrase = phrase.trim_start();
        let length = phrase.bytes().take_while(|&byte| is_word_byte(byte)).count().max(1);
        let (token, rest) = phrase.split_at_checked(length)?;
        phrase = rest;
        Some(token)
    })
}

pub fn parse_integer(literal: &str) -> Option<i128> {
    let (sign, digits) = literal.strip_prefix('-').map_or((1, literal), |digits| (-1, digits));
    let magnitude = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| i128::from_str_radix(hex, 16));
    Some(sign * magnitude.ok()?)
}
