//! Runs a GGUF file in llama.cpp's own `llama-perplexity`.
//!
//! That gives no logits, but it takes tokens and the float model's probabilities in a file, and gives its KL from those.
//! To second order, twice the KL is the variance of the logits' errors under the probabilities. So the figures are SQNRs
//! in which each logit counts by its probability.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use gguf_rs_lib::format::MetadataValue;

use super::RUNTIME;
use super::container::GgufFile;
use crate::error::{Error, Result};
use crate::report::{Fidelity, Verified, divergence, log_sum_exp};
use crate::targets::verify::{Answer, Call, wait};
use crate::wording::printable;

/// The program keeps log-probabilities in 16 bits, down to this far below the largest.
const DEPTH: f32 = 16.0;

/// It prints no mean of fewer, so short texts are repeated.
const LEAST_ROWS: usize = 100;

/// It ends without waiting for the thread that prints, so on a busy machine its last lines are sometimes lost.
const MOST_TRIES: usize = 5;

/// llama.cpp rounds activations to 8 bits too. That may double the noise, or add this much over the signal.
const KERNEL_ALLOWANCE: f64 = 2.0;
const ACTIVATION_NOISE: f64 = 5e-3;

/// Each of `calls` takes a text of one length, and gives its logits.
pub fn run(program: &Path, file: &Path, calls: &[Call], deadline: Option<Duration>) -> Result<Answer<Verified>> {
    let (length, columns) = (calls[0].inputs[0].len(), calls[0].results[0].exact.len() / calls[0].inputs[0].len());
    let vocabulary = match GgufFile::open(file)?.metadata.get("tokenizer.ggml.tokens") {
        Some(MetadataValue::Array(tokens)) => tokens.len(),
        _ => columns,
    };
    if vocabulary > columns || length < 4 {
        return Ok(Answer::Unusable("the model's texts are too short for it, or their logits too few".into()));
    }

    let calls: Vec<_> =
        calls.iter().cycle().take(calls.len() * LEAST_ROWS.div_ceil(calls.len() * (length / 2 - 1))).collect();
    let mut base = b"_logits_".to_vec();
    let tokens = calls.iter().flat_map(|call| call.inputs[0].integers());
    base.extend(
        [length, vocabulary, calls.len()]
            .map(|size| size as i64)
            .into_iter()
            .chain(tokens)
            .flat_map(|word| (word as i32).to_ne_bytes()),
    );
    let (mut signal, mut engine_kl, mut count) = (0.0, 0.0, 0.0);
    for call in &calls {
        let (exact, engine) = (call.results[0].exact.to_f32(), call.results[0].engine.to_f32());
        // It scores the second half of a text.
        for first in (length / 2..length - 1).map(|position| position * columns) {
            let [exact, engine] = [&exact, &engine].map(|logits| &logits[first..first + vocabulary]);
            append_row(exact, &mut base);
            (signal, engine_kl, count) = (signal + variance(exact), engine_kl + divergence(exact, engine), count + 1.0);
        }
    }

    let folder = tempfile::tempdir().map_err(|cause| Error::io("write", &std::env::temp_dir(), &cause))?;
    let [base_file, log] = ["base.bin", "log.txt"].map(|name| folder.path().join(name));
    let start = || {
        fs::write(&base_file, &base)?;
        let (mut command, log) = (Command::new(program), File::create(&log)?);
        command.arg("-m").arg(file).arg("--kl-divergence").arg("--kl-divergence-base").arg(&base_file);
        for (flag, number) in [("-c", length), ("-b", length), ("-t", rayon::current_num_threads())] {
            command.args([flag, &number.to_string()]);
        }
        // It would put a start token in the place of a text's first, and take the memory of a GPU.
        command.args(["--override-kv", "tokenizer.ggml.add_bos_token=bool:false", "-ngl", "0"]);
        command.env("GGML_NO_BACKTRACE", "1").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()
    };
    let mut tries = 0..MOST_TRIES;
    let kl = loop {
        let child = start().map_err(|cause| Error::io("run", program, &cause))?;
        let Some(status) = wait(child, deadline)? else { return Ok(Answer::TooSlow) };
        let printed = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
        let figure = |line: &str| line.strip_prefix("Mean    KLD:")?.split_whitespace().next()?.parse::<f64>().ok();
        if let Some(kl) = printed.lines().find_map(figure) {
            break kl;
        }
        if !status.success() || tries.next().is_none() {
            let complaint = printed.lines().find(|line| line.contains("error") || line.contains("failed"));
            let complaint = complaint.or(printed.lines().last()).unwrap_or("it says nothing");
            return Ok(Answer::Refused(printable(&format!("{complaint} ({status})"))));
        }
    };

    let [found, expected] =
        [kl.max(0.0), engine_kl / count].map(|kl| Fidelity { signal: signal / count, noise: 2.0 * kl });
    Ok(Answer::Results(Verified {
        runtime: RUNTIME.id,
        title: RUNTIME.title,
        output: "out0".into(),
        sqnr_db: found.decibels(),
        engine_sqnr_db: expected.decibels(),
        kl: Some(kl),
        engine_kl: Some(engine_kl / count),
        samples: calls.len(),
        agrees: kl.is_finite() && found.noise <= KERNEL_ALLOWANCE * expected.noise + ACTIVATION_NOISE * expected.signal,
    }))
}

/// A step and the least log-probability, then the steps above that of each token, in an even number.
fn append_row(logits: &[f32], base: &mut Vec<u8>) {
    let least = logits.iter().copied().fold(f32::MIN, f32::max) - DEPTH;
    let step = DEPTH / f32::from(u16::MAX);
    base.extend([step, least - log_sum_exp(logits) as f32].into_iter().flat_map(f32::to_ne_bytes));
    let steps =
        logits.iter().map(|logit| ((logit - least) / step).round() as u16).chain((logits.len() % 2 == 1).then_some(0));
    base.extend(steps.flat_map(u16::to_ne_bytes));
}

/// Under their own softmax.
fn variance(logits: &[f32]) -> f64 {
    let total = log_sum_exp(logits);
    let logs = || logits.iter().map(|&logit| f64::from(logit) - total).filter(|log| log.is_finite());
    let mean: f64 = logs().map(|log| log.exp() * log).sum();
    logs().map(|log| log.exp() * (log - mean).powi(2)).sum()
}
