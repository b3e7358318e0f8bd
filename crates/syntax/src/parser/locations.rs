//! `loc(...)`.

use super::Parser;
use quantize_base::error::Result;
use quantize_ir::{Attribute, Location, LocationKind};

/// Aliases chain locations without nesting the text, and dropping a chain recurses along it.
const LONGEST_CHAIN: usize = 2000;

/// Stands in for an alias that the file defines further on. No parsed location is empty like this.
fn placeholder(alias: &str) -> Location {
    LocationKind::Fused { metadata: Some(Attribute::Symbol(alias.to_owned())), parts: Vec::new() }.into()
}

impl Parser<'_> {
    /// The `loc(...)` that may follow an operation or an argument.
    pub(super) fn trailing_location(&mut self) -> Result<Location> {
        if !self.eat_phrase("loc(") {
            return Ok(Location::UNKNOWN);
        }
        let start = self.mark();
        let location = if self.adjacent() == b'#' {
            let name = self.sigil_name(b'#', "a location")?;
            self.aliases.location(name).map(|(location, _)| location).unwrap_or_else(|| {
                self.aliases.awaited.entry(name).or_insert(start);
                placeholder(name)
            })
        } else {
            self.location()?.0
        };
        self.expect(")")?;
        Ok(location)
    }

    /// Fails if a location alias was used and never defined.
    pub(super) fn check_awaited_locations(&self) -> Result<()> {
        let missing = self.aliases.awaited.iter().filter(|(name, _)| self.aliases.location(name).is_none());
        match missing.min_by_key(|(_, start)| start.offset) {
            Some((name, &start)) => Err(self
                .error_at(start, format_args!("the location `{name}` is never defined"))
                .help("keep the `#loc` lines that follow the module")),
            None => Ok(()),
        }
    }

    /// Replaces a placeholder, now that the whole file is read.
    pub(super) fn resolve_location(&self, location: &mut Location) {
        if let Some(LocationKind::Fused { metadata: Some(Attribute::Symbol(alias)), parts }) = location.kind()
            && parts.is_empty()
        {
            *location = self.aliases.location(alias).unwrap_or_default().0;
        }
    }

    /// What stands inside `loc(...)`, and the length of its longest chain.
    pub(super) fn location(&mut self) -> Result<(Location, usize)> {
        let start = self.mark();
        if self.adjacent() == b'#' {
            let name = self.sigil_name(b'#', "a location")?;
            let undefined = || self.error_at(start, format_args!("`{name}` is not a location defined before this use"));
            return self.aliases.location(name).ok_or_else(undefined);
        }
        if self.eat("unknown") {
            return Ok((Location::UNKNOWN, 0));
        }
        let mut longest = 0;
        let mut inner = |parser: &mut Self| {
            let (location, length) = parser.nested(Self::location)?;
            longest = longest.max(length);
            Ok(location)
        };
        let kind = if self.eat_phrase("callsite(") {
            let callee = inner(self)?;
            self.expect("at")?;
            let caller = inner(self)?;
            self.expect(")")?;
            LocationKind::CallSite { callee, caller }
        } else if self.eat("fused") {
            let mut metadata = None;
            if self.eat("<") {
                metadata = Some(self.attribute()?);
                self.expect(">")?;
            }
            let mut parts = self.bracketed(inner)?;
            parts.resize(parts.len().max(1), Location::UNKNOWN);
            LocationKind::Fused { metadata, parts }
        } else if self.adjacent() == b'"' {
            let name = self.string()?.into();
            if self.eat(":") {
                let (start, end) = self.line_range()?;
                LocationKind::File { name, start, end }
            } else {
                let mut child = Location::default();
                if self.eat("(") {
                    child = inner(self)?;
                    self.expect(")")?;
                }
                LocationKind::Name { name, child }
            }
        } else {
            return Err(self.expected("a location"));
        };
        if longest >= LONGEST_CHAIN {
            return Err(
                self.error_at(start, format_args!("this location is nested more than {LONGEST_CHAIN} levels deep"))
            );
        }
        Ok((kind.into(), longest + 1))
    }

    /// `1`, `1:2`, `1:2 to :5` or `1:2 to 3:4`.
    fn line_range(&mut self) -> Result<(LineAndColumn, Option<LineAndColumn>)> {
        let line = self.integer()?;
        let start = (line, if self.eat(":") { self.integer()? } else { 0 });
        if !self.eat("to") {
            return Ok((start, None));
        }
        let last_line = if self.peek() == b':' { line } else { self.integer()? };
        self.expect(":")?;
        Ok((start, Some((last_line, self.integer()?))))
    }
}

type LineAndColumn = (u64, u64);
