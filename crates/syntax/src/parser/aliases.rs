//! `#name = attribute` and `!name = type`, and text that we keep without understanding it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::Parser;
use super::cursor::{Mark, is_word_byte};
use quantize_base::error::Result;
use quantize_ir::{Attribute, Location, Type};

/// Aliases of aliases can double in size at each step, so what they add to a file is bounded.
const MAX_COPIED_NODES: usize = 1 << 24;
const MAX_COPIED_BYTES: usize = 1 << 28;

#[derive(Clone)]
pub enum Meaning {
    Attribute(Attribute),
    Type(Type),
    /// With the length of its longest chain.
    Location(Location, usize),
}

struct Alias {
    meaning: Meaning,
    text: Range<usize>,
    depth: usize,
    nodes: usize,
}

#[derive(Default)]
pub struct Aliases<'a> {
    /// By name, with the sigil.
    defined: HashMap<&'a str, Alias>,
    /// The first use of each location alias that came before its definition.
    pub awaited: HashMap<&'a str, Mark>,
    deepest: usize,
    nodes: usize,
    copied_bytes: usize,
}

impl Aliases<'_> {
    pub fn count_node(&mut self, depth: usize) {
        self.deepest = self.deepest.max(depth);
        self.nodes += 1;
    }

    pub fn location(&self, name: &str) -> Option<(Location, usize)> {
        match &self.defined.get(name)?.meaning {
            Meaning::Location(location, length) => Some((location.clone(), *length)),
            _ => None,
        }
    }
}

impl<'a> Parser<'a> {
    pub(super) fn alias_definition(&mut self) -> Result<()> {
        let start = self.mark();
        let sigil = self.adjacent();
        let name = self.sigil_name(sigil, "the name of an alias")?;
        self.expect("=")?;
        let (first, nodes_before) = (self.mark().offset, self.aliases.nodes);
        self.aliases.deepest = 0;
        let meaning = if sigil == b'!' {
            Meaning::Type(self.ty()?)
        } else if self.eat_phrase("loc(") {
            let (location, length) = self.location()?;
            self.expect(")")?;
            Meaning::Location(location, length)
        } else {
            Meaning::Attribute(self.attribute()?)
        };
        let (depth, nodes) = (self.aliases.deepest, self.aliases.nodes - nodes_before);
        match self.aliases.defined.insert(name, Alias { meaning, text: first..self.at.offset, depth, nodes }) {
            Some(_) => Err(self.error_at(start, format_args!("the alias `{name}` is defined twice"))),
            None => Ok(()),
        }
    }

    /// What the alias `name`, written at `start`, stands for.
    pub(super) fn alias(&mut self, name: &str, start: Mark) -> Result<Meaning> {
        let Some(alias) = self.aliases.defined.get(name) else {
            return Err(self.error_at(start, format_args!("the alias `{name}` is not defined before this use")));
        };
        self.aliases.nodes += alias.nodes;
        if self.aliases.nodes > MAX_COPIED_NODES + self.text.len() {
            return Err(self.error_at(start, "the aliases expand to too much data"));
        }
        let (meaning, depth) = (alias.meaning.clone(), alias.depth);
        self.reach_depth(self.depth + depth)?;
        Ok(meaning)
    }

    /// The text read since `start`, with its aliases written out so that it stands alone.
    pub(super) fn opaque_since(&mut self, start: Mark) -> Result<Arc<str>> {
        let mut expanded = Vec::new();
        let mut pending = vec![&self.text[start.offset..self.at.offset]];
        while let Some(text) = pending.pop() {
            let length = leading_token(text);
            let (token, rest) = text.split_at(length);
            pending.extend(Some(rest).filter(|rest| !rest.is_empty()));
            let name = str::from_utf8(token).ok().filter(|_| !rest.starts_with(b"<"));
            match name
                .and_then(|name| self.aliases.defined.get(name))
                .filter(|alias| alias.text.end <= offset_in(self.text, token))
            {
                Some(alias) => {
                    self.aliases.copied_bytes += alias.text.len();
                    pending.push(&self.text[alias.text.clone()]);
                }
                None if token.starts_with(b"//") => {}
                None => expanded.extend_from_slice(token),
            }
            if self.aliases.copied_bytes > MAX_COPIED_BYTES {
                return Err(self.error_at(start, "the aliases expand to too much data"));
            }
        }
        let text = str::from_utf8(&expanded).map_err(|_| self.error_at(start, "this is not valid UTF-8"))?;
        Ok(text.trim_end().into())
    }
}

fn offset_in(text: &[u8], part: &[u8]) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

/// The length of the string, comment, alias name or other stretch that `text` starts with.
fn leading_token(text: &[u8]) -> usize {
    let until =
        |stop: &mut dyn FnMut(u8) -> bool| text[1..].iter().position(|&byte| stop(byte)).map_or(text.len(), |n| n + 1);
    match text {
        [] => 0,
        [b'#' | b'!', ..] => until(&mut |byte| !is_word_byte(byte) && byte != b'-'),
        [b'/', b'/', ..] => until(&mut |byte| byte == b'\n'),
        [b'"', ..] => {
            let mut escaped = false;
            let end = until(&mut |byte| {
                let closes = byte == b'"' && !escaped;
                escaped = byte == b'\\' && !escaped;
                closes
            });
            text.len().min(end + 1)
        }
        _ => until(&mut |byte| matches!(byte, b'#' | b'!' | b'"' | b'/')),
    }
}
