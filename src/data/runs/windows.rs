//! Packs documents into windows of one length.

use std::path::Path;

use crate::data::readers::Document;

/// The label of a token after which another document starts.
const NO_LABEL: i64 = -1;

#[derive(Clone, Default)]
pub struct Window {
    pub name: String,
    pub ids: Vec<u32>,
    /// The token that follows each.
    pub labels: Vec<i64>,
}

#[derive(Default)]
pub struct Packed {
    pub windows: Vec<Window>,
    /// The tokens that fill no window.
    pub rest: Window,
}

/// Attention comes to rest on a window's first token, so windows start where documents do, as far as can be. A long
/// document goes on in windows of its own. The ends that are cut off wait until all documents have started.
pub fn pack(documents: &[Document], length: usize) -> Packed {
    let (mut packed, mut ends) = (Packed::default(), Vec::new());
    for document in documents {
        let mut place = packed.add(document, 0, length);
        while document.ids.len() - place + opening_of(document, length).len() >= length {
            place = packed.add(document, place, length);
        }
        ends.push((document, place));
    }
    for (document, mut place) in ends {
        while place < document.ids.len() {
            place = packed.add(document, place, length);
        }
    }
    packed
}

fn opening_of(document: &Document, length: usize) -> &[u32] {
    &document.opening[..document.opening.len().min(length - 1)]
}

impl Packed {
    /// Takes as many tokens from `place` on as the open window has room for, and gives the place after them.
    fn add(&mut self, document: &Document, place: usize, length: usize) -> usize {
        let opening = if place > 0 { opening_of(document, length) } else { &[] };
        let room = length - self.rest.ids.len();
        let mut tokens = opening.iter().chain(&document.ids[place..]).peekable();
        let mut taken = 0;
        while let Some(&id) = tokens.next_if(|_| taken < room) {
            self.rest.ids.push(id);
            self.rest.labels.push(tokens.peek().map_or(NO_LABEL, |&&next| next.into()));
            taken += 1;
        }
        if taken == room {
            self.close(&document.file);
        }
        place + taken.saturating_sub(opening.len())
    }

    fn close(&mut self, file: &Path) {
        let name = format!("{}[{}]", file.display(), self.windows.len());
        self.windows.push(Window { name, ..std::mem::take(&mut self.rest) });
    }
}

/// `count` of them, evenly spaced.
pub fn spread(windows: &[Window], count: usize) -> impl Iterator<Item = &Window> {
    (0..count).map(move |number| &windows[number * windows.len() / count])
}

/// In such an order that any run of windows has its share of both.
pub fn interleaved(sets: [Vec<Window>; 2]) -> Vec<Window> {
    let mut placed = Vec::new();
    for set in sets {
        let count = set.len() as f64;
        placed.extend(set.into_iter().enumerate().map(|(number, window)| (number as f64 / count, window)));
    }
    placed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut windows: Vec<_> = placed.into_iter().map(|(_, window)| window).collect();
    // Strict turns would give every second window, and so every even choice of them, the same kind.
    for (number, pair) in windows.chunks_exact_mut(2).enumerate().skip(1) {
        if xxhash_rust::xxh3::xxh3_64(&(number as u64).to_le_bytes()) % 2 == 1 {
            pair.swap(0, 1);
        }
    }
    windows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_start_with_a_first_token_and_no_label_crosses_into_another_document() {
        let document = |ids: &[u32]| Document { file: "text".into(), ids: ids.to_vec(), opening: vec![1] };
        let documents = [&[1, 10][..], &[1, 20, 21, 22, 23, 24, 25], &[1, 30, 31, 32], &[1, 40]].map(document);
        let Packed { windows, rest } = pack(&documents, 4);
        let ids: Vec<_> = windows.iter().map(|window| &window.ids[..]).collect();
        assert_eq!(ids, [[1, 10, 1, 20], [1, 21, 22, 23], [1, 30, 31, 32], [1, 40, 1, 24]]);
        assert_eq!((&windows[0].labels[..], &windows[1].labels[..]), (&[10, -1, 20, 21][..], &[21, 22, 23, 24][..]));
        assert_eq!(rest.ids, [1, 25]);
    }
}
