use super::ladder::Ladder;
use super::moves::Path;
use crate::options::spec::{Flags, Preset, Spec};
use crate::tests::fixtures::{constant, network, neutral, noise, row_model};

/// The path for three dots, of which the first and the last share their weight.
fn path(noises: [f64; 3]) -> Path {
    let [shared, single] = [1, 2].map(|seed| constant(&noise(seed, 8, 8)));
    let network = network(&row_model(&format!(
        "%shared = {shared}\n%single = {single}
        %0 = stablehlo.dot %x, %shared : (!t, !w) -> !t
        %1 = stablehlo.dot %0, %single : (!t, !w) -> !t
        %y = stablehlo.dot %1, %shared : (!t, !w) -> !t"
    )));
    let flags = Flags { preset: Some(Preset::W4a8), ..Flags::default() };
    let ladder = Ladder::new(&Spec::default(), &flags, &network.units, &*neutral(Default::default())).unwrap();
    let by_rung = |noise: f64| (0..ladder.rungs.len()).map(|rung| noise / 4f64.powi(rung as i32)).collect();
    Path::new(&network.units, &ladder, &noises.map(by_rung))
}

#[test]
fn the_noisiest_unit_rises_first_and_takes_those_that_share_its_weight_along() {
    assert_eq!(path([1e-4, 1e-1, 1e-4]).rungs(1), [0, 1, 0]);
    assert_eq!(path([1e-1, 1e-4, 1e-4]).rungs(1), [1, 0, 1]);
}
