//! Language models with a prefill and a decode function, calibrated on text.

use serde_json::{Value, json};

use crate::decoder::{CACHE, CACHE_TYPE, Cache, VOCABULARY, function};
use crate::support::{Folder, Outcome};

const TEXT: &str = "--calib calib.txt --eval eval.txt --tokenizer tokenizer.json";

impl Folder {
    fn quantize_decoder(&self, flags: &str) -> (Outcome, Value) {
        let outcome = self.quantize(&format!("{TEXT} -o out.mlir --report report.json {flags}")).succeeds();
        (outcome, self.json("report.json"))
    }
}

fn figure(report: &Value, key: &str) -> f64 {
    report["language"][key].as_f64().unwrap()
}

/// How often the module holds a constant of the table's size.
fn tables_in(module: &str) -> usize {
    module.lines().filter(|line| line.contains("stablehlo.constant") && line.len() > 2 * 16 * VOCABULARY).count()
}

#[test]
fn decoding_on_a_cache_gives_the_single_pass_its_perplexity_and_loses_no_more() {
    // Both score every position, those within the prompt too.
    let folder = Folder::with_decoder(4, Cache::Continued);
    let (_, single) = folder.quantize_decoder("single.mlir");
    let (outcome, decoded) = folder.quantize_decoder("model.mlir");
    assert_eq!(figure(&decoded, "tokens"), 4.0 * CACHE as f64);
    assert!((figure(&decoded, "perplexity_float") / figure(&single, "perplexity_float") - 1.0).abs() < 1e-4);
    assert!(figure(&decoded, "kl_mean") < 1.25 * figure(&single, "kl_mean"), "{decoded} {single}");
    assert!(figure(&decoded, "kl_mean") < figure(&decoded, "kl_p99") && figure(&decoded, "top_token_agreement") > 0.7);

    assert_eq!(decoded["state"]["bytes_per_token"], 2 * 16 * 4);
    let outcome =
        outcome.says(&["Perplexity: ", "99th percentile", &format!("State: 2 x {CACHE_TYPE}"), "decode.out0"]);
    assert!(!outcome.stdout.contains("out1"), "{}", outcome.stdout);
}

#[test]
fn each_weight_is_stored_once_in_every_form_from_one_file_or_two() {
    for prefill in [Cache::Continued, Cache::Started] {
        let folder = Folder::with_decoder(4, prefill);
        let (_, report) = folder.quantize_decoder("prefill.mlir decode.mlir");
        let from_two = folder.read("out.mlir");
        assert!(from_two.contains("func.func public @prefill") && from_two.contains("func.func public @decode"));
        assert!(report["float_weight_bytes"].as_u64().unwrap() < 5 * 16 * VOCABULARY as u64, "{report}");
        assert!(figure(&report, "kl_mean") < 0.01, "{report}");
        folder.quantize_decoder("model.mlir");
        assert_eq!(folder.read("out.mlir"), from_two);

        for form in ["--emit qcast", "--emit qdq", "--target xla", "--target iree"] {
            folder.quantize(&format!("convert out.mlir {form} -o converted.mlir")).succeeds();
            assert_eq!(tables_in(&folder.read("converted.mlir")), 1, "{form}");
        }
        let flags = "--eval eval.txt --tokenizer tokenizer.json --report compared.json";
        folder.quantize(&format!("compare prefill.mlir decode.mlir converted.mlir {flags}")).succeeds();
        let compared = folder.json("compared.json");
        assert!((figure(&compared, "kl_mean") / figure(&report, "kl_mean") - 1.0).abs() < 0.1, "{compared}");
        assert!(compared["units"].as_array().unwrap().iter().all(|unit| unit["preset"] != "unmatched"));
        folder.quantize_decoder("model.mlir --target iree --threads 1");
        assert!(!folder.read("out.mlir").contains("4096x16xf32"), "the table is never expanded");
        assert_eq!(folder.read("out.mlir"), folder.read("converted.mlir"));
    }
}

#[test]
fn both_functions_get_the_ranges_of_every_position() {
    let folder = Folder::with_decoder(4, Cache::Started);
    for effort in ["quick", "standard"] {
        let (_, report) = folder.quantize_decoder(&format!("model.mlir --activations static --effort {effort}"));
        let range_of = |name: &str| {
            let unit = report["units"].as_array().unwrap().iter().find(|unit| unit["name"] == name).unwrap();
            unit["operands"][0]["range"].clone()
        };
        assert_eq!(range_of("dot_0"), range_of("decode/dot_0"));
        assert!(effort != "quick" || range_of("dot_0")[1].as_f64().unwrap() > 11.0);
    }
    let (_, report) = folder.quantize_decoder("decode.mlir --activations static --effort quick");
    assert!(report["units"][1]["operands"][0]["range"][1].as_f64().unwrap() > 11.0, "{report}");
}

#[test]
fn an_int8_cache_is_a_quarter_of_the_size_and_costs_little() {
    for prefill in [Cache::Continued, Cache::Started] {
        let folder = Folder::with_decoder(4, prefill);
        let (_, wide) = folder.quantize_decoder("model.mlir --preset w8");
        let (outcome, narrow) = folder.quantize_decoder("model.mlir --preset w8 --quantize-state --target xla");
        outcome.says(&["State: 2 x tensor<1x2x12x8xi8>, 32 bytes per token"]);
        let added = figure(&narrow, "kl_mean") - figure(&wide, "kl_mean");
        assert!(0.0 < added && added < 0.005, "{added}");
        assert!((25.0..48.0).contains(&narrow["state"]["sqnr_db"].as_f64().unwrap()), "{narrow}");

        let module = folder.read("out.mlir");
        let decode = module.split("@decode").nth(1).unwrap();
        assert!(!decode.lines().next().unwrap().contains(CACHE_TYPE));
        assert!(decode.lines().any(|line| line.contains("dynamic_update_slice") && line.contains("x12x8xi8>")));
        folder
            .quantize("compare model.mlir out.mlir --eval eval.txt --tokenizer tokenizer.json --report c.json")
            .succeeds();
        assert_eq!(folder.json("c.json")["language"], narrow["language"]);
    }
}

#[test]
fn a_named_state_is_the_found_one_and_a_wrong_one_is_refused() {
    let folder = Folder::with_decoder(4, Cache::Started);
    let (outcome, found) = folder.quantize_decoder("model.mlir --effort quick");
    outcome.says(&["@decode gets 2 arguments (from arg2 to arg3) from earlier calls"]);
    for state in ["--state arg2..3=out1..2", "--state arg2=out1 --state decode:arg3=out2"] {
        assert_eq!(
            folder.quantize_decoder(&format!("model.mlir --effort quick {state}")).1["language"],
            found["language"]
        );
    }
    let fails = |flags: &str, parts: &[&str]| folder.quantize(&format!("{flags} -o none.mlir")).fails_with(parts);
    fails(&format!("decode.mlir {TEXT} --state arg2=out0"), &["out0 is", "cannot feed arg2"]);
    fails(&format!("decode.mlir {TEXT} --state arg2..3=out2..3"), &["no out3", "both its ends"]);
    fails(&format!("decode.mlir {TEXT} --state arg2=out1"), &["arg3"]);
    fails(&format!("model.mlir {TEXT} --state encode:arg2=out1"), &["@encode", "prefill, decode"]);
    fails(&format!("single.mlir {TEXT} --quantize-state"), &["--quantize-state needs"]);
    folder.write("short.txt", "w1 w2");
    fails("model.mlir --calib short.txt --tokenizer tokenizer.json", &["short.txt", "more text"]);
    folder.quantize("model.mlir --state arg2").exits_with(2).says(&["argN=outM"]);
    assert!(!folder.path("none.mlir").exists());
}

#[test]
fn rules_and_the_search_move_a_weight_in_both_functions() {
    let folder = Folder::with_decoder(4, Cache::Continued);
    let presets = |report: &Value, scope: &str| -> Vec<_> {
        let units = report["units"].as_array().unwrap().iter();
        let own = units.filter(|unit| unit["name"].as_str().unwrap().contains('/') != scope.is_empty());
        own.map(|unit| unit["preset"].clone()).collect()
    };
    folder.write("spec.toml", "[[unit]]\nname = \"dot_1\"\npreset = \"w4\"\n");
    let (_, ruled) = folder.quantize_decoder("model.mlir --spec spec.toml --write-spec again.toml");
    assert!(presets(&ruled, "").contains(&"w4".into()) && presets(&ruled, "") == presets(&ruled, "decode"));
    let first = folder.read("out.mlir");
    folder.quantize_decoder("model.mlir --spec again.toml");
    assert_eq!(folder.read("out.mlir"), first);

    let (outcome, searched) = folder.quantize_decoder("model.mlir --preset w4 --target-sqnr 30");
    outcome.says(&["Target met"]);
    assert!(presets(&searched, "").contains(&"w8".into()) && presets(&searched, "") == presets(&searched, "decode"));
}

#[test]
fn chats_are_read_through_their_template_as_the_same_tokens_would_be() {
    let folder = Folder::with_decoder(4, Cache::Continued);
    folder.write("model.mlir", folder.read("model.mlir") + &function("score", CACHE, Cache::Hidden));
    let template = "w1 {% for message in messages %}{{ 'w2' if message.role == 'user' else 'w3' }} \
                    {{ message.content.strip() }} {% endfor %}";
    folder.write("tokenizer_config.json", json!({"chat_template": template}).to_string());
    let (mut chats, mut pairs, mut ids) = (String::new(), String::new(), String::new());
    for word in (10..400).step_by(3) {
        let user = json!({"role": "user", "content": format!(" w{word} w{} ", word + 1)});
        let assistant = json!({"role": "assistant", "content": format!("w{}", word + 2)});
        chats += &format!("{}\n", json!({"messages": [user, assistant]}));
        pairs += &format!("{}\n", json!({"prompt": [user], "completion": [assistant]}));
        ids += &format!("{}\n", json!({"input_ids": [1, 2, word, word + 1, 3, word + 2]}));
    }
    let modules = [chats, pairs, ids].map(|rows| {
        folder.write("rows.jsonl", rows);
        folder.quantize("model.mlir --calib rows.jsonl --tokenizer tokenizer.json --preset w4 -o out.mlir").succeeds();
        folder.read("out.mlir")
    });
    assert!(modules[0] == modules[2] && modules[1] == modules[2]);

    folder.write("rows.jsonl", r#"{"messages": [{"role": "system", "content": "w5"}]}"#);
    folder.write("strict.jinja", "{{ raise_exception('no system role') }}");
    folder
        .quantize("model.mlir --calib rows.jsonl --tokenizer tokenizer.json --chat-template strict.jinja")
        .fails_with(&["rows.jsonl:1", "no system role"]);
}

#[test]
fn scoring_whole_windows_gives_the_figures_of_decoding() {
    let folder = Folder::with_decoder(4, Cache::Continued);
    folder.write("scored.mlir", folder.read("model.mlir") + &function("score", CACHE, Cache::Hidden));
    let [stepped, scored] =
        ["model", "scored"].map(|name| folder.quantize_decoder(&format!("{name}.mlir --preset w8 --effort quick")).1);
    for key in ["tokens", "perplexity_float", "kl_mean"] {
        assert!((figure(&scored, key) / figure(&stepped, key) - 1.0).abs() < 1e-2, "{key}: {scored} {stepped}");
    }
    assert_eq!(tables_in(&folder.read("out.mlir")), 1);
}

#[test]
fn the_plain_binary_says_how_to_take_a_model_by_its_name() {
    let folder = Folder::with_digits();
    folder.quantize("owner/Model-1.7B --preset w4").fails_with(&["owner/Model-1.7B", "pip install"]);
    folder
        .quantize("model.mlir --cache-length 8")
        .exits_with(2)
        .says(&["--cache-length applies only to a Hugging Face model"]);
}
