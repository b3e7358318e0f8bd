//! Seeded random networks: preparation keeps their outputs, text round-trips, and all forms agree.

use crate::graph::Graph;
use crate::support::{Folder, noise, sqnr_db};

/// Convolutions and then dots, each followed by some of what exporters put there.
fn network(seed: u64) -> String {
    let mut draws = seed * 1000..;
    let mut numbers = |count: usize| noise(draws.next().unwrap(), count);
    let tamed = |weights: Vec<f32>, terms: usize| {
        weights.iter().map(|weight| weight / (terms as f32).sqrt()).collect::<Vec<_>>()
    };
    let (mut graph, mut x) = Graph::new(&[1, 4, 5, 5]);
    for layer in 0..5 {
        let (is_heads, input, channels) =
            (numbers(7).iter().map(|&draw| draw > 0.0).collect::<Vec<_>>(), x.clone(), x.shape[1]);
        x = match layer {
            0..3 => {
                let groups = [1, 2, channels][usize::from(is_heads[0]) + usize::from(is_heads[1])];
                let kernel = graph.constant(
                    &[channels, channels / groups, 3, 3],
                    &tamed(numbers(channels * channels / groups * 9), channels / groups * 9),
                );
                graph.convolution(&x, &kernel, "o, i, 0, 1", groups)
            }
            _ => {
                let flat = graph.op("reshape", &[&x], "", &[1, x.shape.iter().product()]);
                graph.dot(&flat, &tamed(numbers(flat.shape[1] * 8), flat.shape[1]))
            }
        };
        let channels = x.shape[1];
        let uneven: Vec<_> = numbers(channels).iter().map(|draw| 1.5 * (0.7 * draw).exp()).collect();
        for (name, operand, _) in [
            ("multiply", uneven, 2),
            ("add", numbers(channels), 3),
            ("maximum", vec![0.0], 4),
            ("minimum", vec![6.0], 5),
        ]
        .iter()
        .filter(|step| is_heads[step.2])
        {
            x = graph.with(name, &x, 1, operand);
        }
        if is_heads[6] && input.shape == x.shape {
            x = graph.binary("add", &x, &input);
        }
    }
    graph.finish(&x)
}

#[test]
fn every_form_of_a_random_network_computes_the_same() {
    const FORMS: [&str; 5] = ["--emit qdq", "--emit fused", "--emit integer", "--target xla", "--target iree"];
    for seed in 0..12 {
        let folder = Folder::new();
        folder.write("model.mlir", network(seed));
        folder.write_npy("x.npy", &[32, 4, 5, 5], &noise(seed, 3200));
        let exact = folder.result_of("model.mlir", "x.npy");
        let quantize = |flags: &str, name: &str| {
            folder.quantize(&format!("--calib x.npy model.mlir {flags} -o {name}")).succeeds();
            folder.result_of(name, "x.npy")
        };
        assert!(sqnr_db(&exact, &quantize("--emit stats", "stats.mlir")) > 100.0, "folding, seed {seed}");

        let flags = [
            "",
            "--preset w4a8",
            "--full-integer",
            "--preset w8a16 --effort high",
            "--preset w4 --group-size 8",
            "--weight-granularity tensor",
        ][seed as usize % 6];
        let neutral = quantize(flags, "qcast.mlir");
        let (refined, quick) = (
            sqnr_db(&exact, &neutral),
            sqnr_db(
                &exact,
                &quantize(&format!("{} --effort quick", flags.trim_end_matches("--effort high")), "quick.mlir"),
            ),
        );
        assert!(refined > quick - 2.0, "seed {seed}: {refined} against {quick}");
        assert!(
            folder.quantize("convert qcast.mlir").succeeds().stdout == folder.read("qcast.mlir"),
            "round trip, seed {seed}"
        );
        for form in FORMS {
            folder.quantize(&format!("convert qcast.mlir {form} -o converted.mlir")).succeeds();
            let agreement = sqnr_db(&neutral, &folder.result_of("converted.mlir", "x.npy"));
            assert!(agreement > (refined - 3.0).min(40.0), "{form}, seed {seed}: {agreement}");
            folder.quantize(&format!("--calib x.npy model.mlir {flags} {form} -o direct.mlir")).succeeds();
            assert!(folder.read("converted.mlir") == folder.read("direct.mlir"), "convert {form}, seed {seed}");
        }
    }
}
