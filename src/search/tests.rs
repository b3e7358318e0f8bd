use super::Goal;
use super::ladder::Ladder;
use super::moves::Path;
use crate::lower::Output;
use crate::passes::fixtures::{constant, network, noise, row_model};
use crate::spec::{Flags, Preset, Spec};

/// The path for three dots, of which the first and the last share their weight.
fn path(goal: Goal, noises: [f64; 3]) -> Path {
    let [shared, own] = [1, 2].map(|seed| constant(&noise(seed, 8, 8)));
    let network = network(&row_model(&format!(
        "%shared = {shared}\n%own = {own}
        %0 = stablehlo.dot %x, %shared : (!t, !w) -> !t
        %1 = stablehlo.dot %0, %own : (!t, !w) -> !t
        %y = stablehlo.dot %1, %shared : (!t, !w) -> !t"
    )));
    let flags = Flags { preset: Some(Preset::W4a8), ..Flags::default() };
    let ladder = Ladder::new(&Spec::default(), &flags, &network.units, goal, Output::default()).unwrap();
    let by_rung = |noise: f64| (0..ladder.rungs.len()).map(|rung| noise / 256f64.powi(rung as i32)).collect();
    Path::new(&network.units, &ladder, &noises.map(by_rung), goal)
}

#[test]
fn the_noisiest_unit_rises_first_and_takes_those_that_share_its_weight_along() {
    assert_eq!(path(Goal::Sqnr(30.0), [1e-4, 1e-1, 1e-4]).rungs(1), [0, 1, 0]);
    assert_eq!(path(Goal::Sqnr(30.0), [1e-1, 1e-4, 1e-4]).rungs(1), [1, 0, 1]);
}

#[test]
fn a_budget_counts_a_shared_weight_once() {
    // Each weight has 64 codes and 8 scales, which add 4 bits to a code.
    let path = path(Goal::Bits(10.5), [1e-1, 1e-4, 1e-4]);
    assert_eq!((path.average_bits(0), path.average_bits(path.len())), (8.0, 10.0));
}
