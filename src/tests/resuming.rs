//! A job that resumes from a journal gives what one that ran through does.

use std::fs;
use std::path::Path;
use std::time::Instant;

use ndarray::Array1;

use super::fixtures::{constant, network, noise, quantized, quantized_with_journal, row_model, samples, text};
use crate::data::Dataset;
use crate::refine::Journal;

fn three_layers(last_seed: u64) -> String {
    let [first, second, third] = [1, 2, last_seed].map(|seed| constant(&noise(seed, 8, 8)));
    row_model(&format!(
        "%a = {first}\n%b = {second}\n%c = {third}
         %0 = stablehlo.dot %x, %a : (!t, !w) -> !t
         %1 = stablehlo.dot %0, %b : (!t, !w) -> !t
         %y = stablehlo.dot %1, %c : (!t, !w) -> !t"
    ))
}

/// One channel stands out, so that there is something to smooth.
fn rows(seed: u64) -> Dataset {
    samples(&(noise(seed, 400, 8) * Array1::from(vec![1.0, 1.0, 40.0, 1.0, 1.0, 1.0, 1.0, 1.0])))
}

/// Checks the module against that of a job without a journal, and returns the notes.
fn resume(folder: &Path, model: &str, spec: &str, samples: &Dataset) -> String {
    let journal = Journal::keeping_from(folder.to_owned(), Instant::now());
    let resumed = quantized_with_journal(network(model), spec, Some(samples), Some(&journal));
    let plain = quantized(network(model), spec, Some(samples));
    assert_eq!((text(&resumed.neutral), resumed.recipe.notes), (text(&plain.neutral), plain.recipe.notes));
    journal.notes().concat()
}

#[test]
fn finished_fits_are_reused_and_damaged_ones_are_made_again() {
    for spec in ["preset = 'w8a8'", "preset = 'w4'", "preset = 'w4a8'\neffort = 'high'"] {
        let (folder, model, samples) = (tempfile::tempdir().unwrap(), three_layers(3), rows(4));
        assert_eq!(resume(folder.path(), &model, spec, &samples), "");
        assert!(resume(folder.path(), &model, spec, &samples).ends_with("3 weights"), "{spec}");

        let files: Vec<_> = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path()).collect();
        fs::remove_file(&files[0]).unwrap();
        fs::write(&files[1], &fs::read(&files[1]).unwrap()[..100]).unwrap();
        assert!(resume(folder.path(), &model, spec, &samples).ends_with("1 weight"), "{spec}");

        let mut changed = fs::read(&files[0]).unwrap();
        let among_the_values = changed.len() - 40;
        changed[among_the_values] ^= 1;
        fs::write(&files[0], changed).unwrap();
        fs::copy(&files[2], &files[1]).unwrap();
        assert!(resume(folder.path(), &model, spec, &samples).ends_with("1 weight"), "{spec}");
    }
}

#[test]
fn other_samples_settings_or_weights_find_no_fit() {
    let folder = tempfile::tempdir().unwrap();
    resume(folder.path(), &three_layers(3), "preset = 'w4'", &rows(4));
    assert_eq!(resume(folder.path(), &three_layers(3), "preset = 'w4'", &rows(5)), "");
    assert_eq!(resume(folder.path(), &three_layers(3), "preset = 'w8'", &rows(4)), "");
    assert!(resume(folder.path(), &three_layers(6), "preset = 'w4'", &rows(4)).ends_with("2 weights"));

    fs::write(folder.path().join("notes.txt"), "the user's").unwrap();
    Journal::remove(folder.path());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_journal_that_cannot_be_written_costs_only_a_note() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(resume(file.path(), &three_layers(3), "preset = 'w4'", &rows(4)).starts_with("cannot write to"));
}
