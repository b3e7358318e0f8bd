//! The multiple-choice knapsack: one item from each class, with the least cost that a weight allows.

/// The capacity is divided into so many cells, and each item's weight is rounded up to whole ones.
const MOST_CELLS: usize = 1 << 16;

/// Bounds the table of choices, which has a byte for each class and cell.
const MOST_ENTRIES: usize = 1 << 25;

#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub bytes: f64,
    pub cost: f64,
}

/// Solved for every capacity at once, by dynamic programming.
pub struct Knapsack {
    /// Cells count what comes on top of the lightest item of each class.
    cell_bytes: f64,
    /// By class, then by item, as the next is.
    cells: Vec<Vec<usize>>,
    bytes: Vec<Vec<f64>>,
    /// By class, then by the cells that it and those before it may take.
    best: Vec<Vec<u8>>,
}

impl Knapsack {
    /// Each class has from 1 to 256 items.
    pub fn new(classes: &[Vec<Item>]) -> Self {
        let lightest = |items: &[Item]| items.iter().map(|item| item.bytes).fold(f64::INFINITY, f64::min);
        let spread = |items: &Vec<Item>| items.iter().map(|item| item.bytes).fold(0.0, f64::max) - lightest(items);
        let count = (MOST_ENTRIES / classes.len().max(1)).min(MOST_CELLS);
        let cell_bytes = (classes.iter().map(spread).sum::<f64>() / count as f64).max(f64::MIN_POSITIVE);

        let mut least_costs = vec![0.0; count + classes.len() + 1];
        let (mut cells, mut best) = (Vec::new(), Vec::new());
        for items in classes {
            let cells_of_class: Vec<_> =
                items.iter().map(|item| ((item.bytes - lightest(items)) / cell_bytes).ceil() as usize).collect();
            let (mut costs, mut chosen) = (vec![f64::INFINITY; least_costs.len()], vec![0; least_costs.len()]);
            for (number, (item, &taken)) in items.iter().zip(&cells_of_class).enumerate() {
                for ((cost, chosen), before) in costs[taken..].iter_mut().zip(&mut chosen[taken..]).zip(&least_costs) {
                    if before + item.cost < *cost {
                        (*cost, *chosen) = (before + item.cost, number as u8);
                    }
                }
            }
            least_costs = costs;
            cells.push(cells_of_class);
            best.push(chosen);
        }
        let bytes = classes.iter().map(|items| items.iter().map(|item| item.bytes).collect()).collect();
        Self { cell_bytes, cells, bytes, best }
    }

    /// The item of each class. They are the lightest if not even those fit in `bytes`.
    pub fn choose(&self, bytes: f64) -> Vec<usize> {
        let most = self.best.first().map_or(0, |row| row.len() - 1);
        let least_bytes: f64 = self.bytes.iter().map(|items| items.iter().copied().fold(f64::INFINITY, f64::min)).sum();
        let room = (((bytes - least_bytes) / self.cell_bytes) as usize).min(most);
        // Rounding up wastes up to a cell in each class, so the choice for a larger room may fit too.
        let mut larger = (room + 1..=most.min(room + self.best.len())).rev().map(|room| self.choose_in_cells(room));
        let fits =
            |chosen: &Vec<usize>| self.bytes.iter().zip(chosen).map(|(of, &item)| of[item]).sum::<f64>() <= bytes;
        larger.find(fits).unwrap_or_else(|| self.choose_in_cells(room))
    }

    fn choose_in_cells(&self, mut room: usize) -> Vec<usize> {
        let mut chosen = vec![0; self.best.len()];
        for class in (0..self.best.len()).rev() {
            chosen[class] = self.best[class][room].into();
            room -= self.cells[class][chosen[class]];
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::fixtures::noise;

    #[test]
    fn many_classes_leave_no_room_unused() {
        // One wide class makes the cells coarse: each of the others takes 1.2 of them, which is rounded to 2.
        let pair = |bytes: f64| vec![Item { bytes: 0.0, cost: 1.0 }, Item { bytes, cost: 0.0 }];
        let mut classes = vec![pair(12.0); 100];
        classes.push(pair(10.0 * MOST_CELLS as f64));
        assert_eq!(Knapsack::new(&classes).choose(600.0).iter().sum::<usize>(), 50);
    }

    #[test]
    fn no_other_choice_that_fits_costs_less() {
        for seed in 0..20 {
            let numbers = noise(seed, 4, 6).mapv(|number| f64::from(number.abs()));
            let item = |class: usize, choice: usize| Item {
                bytes: (numbers[[class, choice]] * 50.0).ceil(),
                cost: numbers[[class, choice + 3]],
            };
            let classes: Vec<Vec<_>> = (0..4).map(|class| (0..3).map(|choice| item(class, choice)).collect()).collect();
            let total = |chosen: &[usize], of: fn(Item) -> f64| -> f64 {
                classes.iter().zip(chosen).map(|(items, &choice)| of(items[choice])).sum()
            };
            let all: Vec<_> = (0..81).map(|number| [1, 3, 9, 27].map(|place| number / place % 3)).collect();
            let knapsack = Knapsack::new(&classes);
            for bytes in all.iter().map(|chosen| total(chosen, |item| item.bytes) + 0.5) {
                let fitting = all.iter().filter(|other| total(*other, |item| item.bytes) <= bytes);
                let least = fitting.map(|other| total(other, |item| item.cost)).fold(f64::INFINITY, f64::min);
                let chosen = knapsack.choose(bytes);
                assert!(total(&chosen, |item| item.bytes) <= bytes);
                assert_eq!(total(&chosen, |item| item.cost), least);
            }
        }
    }
}
