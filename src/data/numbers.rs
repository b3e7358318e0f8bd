//! Numbers as spreadsheets write them, with decimal commas and digit groups.

/// The character before the fraction, as far as a table shows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
    /// No cell tells, so `1,234` has two readings.
    Unknown,
}

impl DecimalMark {
    /// The mark of the first cell that can be read in only one way.
    pub fn of<'a>(cells: impl IntoIterator<Item = &'a str>) -> Self {
        let shown = |cell: &str| match [Self::Point, Self::Comma].map(|mark| mark.parse(cell)) {
            [Some(_), None] => Some(Self::Point),
            [None, Some(_)] => Some(Self::Comma),
            _ => None,
        };
        cells.into_iter().filter(|cell| cell.contains(['.', ','])).find_map(shown).unwrap_or(Self::Unknown)
    }

    pub fn parse(self, cell: &str) -> Option<f64> {
        let (mark, separator) = match self {
            Self::Unknown if cell.contains(',') => return None,
            Self::Point | Self::Unknown => ('.', ','),
            Self::Comma => (',', '.'),
        };
        if !cell.contains(separator)
            && let Ok(number) = cell.parse()
        {
            return Some(number);
        }
        if let Some(truth) = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)) {
            return Some(truth as f64);
        }
        let cell = cell.replace('\u{2212}', "-");
        let (whole, fraction) = cell.split_once(mark).map_or((&cell[..], None), |(whole, rest)| (whole, Some(rest)));
        let groups: Vec<_> = whole.split([separator, ' ', '\u{A0}', '\u{202F}', '\'', '’']).collect();
        let first = groups[0].trim_start_matches(['-', '+']);
        let is_grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        if groups.len() > 1 && !is_grouped {
            return None;
        }
        let plain = fraction.map_or(groups.concat(), |fraction| format!("{}.{fraction}", groups.concat()));
        plain.parse().ok()
    }
}

pub fn is_number(cell: &str) -> bool {
    DecimalMark::Point.parse(cell).or_else(|| DecimalMark::Comma.parse(cell)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cells: &[&str]) -> Vec<Option<f64>> {
        let mark = DecimalMark::of(cells.iter().copied());
        cells.iter().map(|cell| mark.parse(cell)).collect()
    }

    #[test]
    fn other_cells_decide_what_a_separator_means() {
        assert_eq!(read(&["1,234", "0,5"]), [Some(1.234), Some(0.5)]);
        assert_eq!(read(&["1,234", "0.5"]), [Some(1234.0), Some(0.5)]);
        assert_eq!(read(&["1.234", "\u{2212}1.000,5", "2,5E-1"]), [Some(1234.0), Some(-1000.5), Some(0.25)]);
        assert_eq!(read(&["1,234", "1.234", "7"]), [None, Some(1.234), Some(7.0)]);
    }
}
