//! The names of options. A message shows each as its reader would write it: as a flag, or as a keyword.

use std::fmt;

use crate::limits::Limits;

/// How the caller of a job writes options.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Notation {
    /// `--group-size`, as on the command line.
    Flags,
    /// `group_size`, as in Python and Rust.
    #[default]
    Keywords,
}

/// An option, perhaps with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag<'a> {
    pub keyword: &'a str,
    value: Option<&'a str>,
}

impl<'a> Flag<'a> {
    pub const fn new(keyword: &'a str) -> Self {
        Self { keyword, value: None }
    }

    pub const fn with(self, value: &'a str) -> Self {
        Self { value: Some(value), ..self }
    }
}

impl fmt::Display for Flag<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keyword = self.keyword;
        let flag = if keyword == OUTPUT.keyword { "-o".to_owned() } else { format!("--{}", keyword.replace('_', "-")) };
        match (Limits::current().notation, self.value) {
            (Notation::Flags, None) => f.write_str(&flag),
            (Notation::Flags, Some(value)) => write!(f, "{flag} {value}"),
            (Notation::Keywords, None) => write!(f, "`{keyword}`"),
            (Notation::Keywords, Some(value)) => write!(f, "`{keyword}={value:?}`"),
        }
    }
}

pub const ACTIVATIONS: Flag = Flag::new("activations");
pub const BENCH: Flag = Flag::new("bench");
pub const CALIB: Flag = Flag::new("calib");
pub const CAST_DIALECT: Flag = Flag::new("cast_dialect");
pub const CHAT_TEMPLATE: Flag = Flag::new("chat_template");
pub const CHECKPOINT: Flag = Flag::new("checkpoint");
pub const CLUSTER: Flag = Flag::new("cluster");
pub const CROP: Flag = Flag::new("crop");
pub const DEVICE: Flag = Flag::new("device");
pub const EFFORT: Flag = Flag::new("effort");
pub const EMIT: Flag = Flag::new("emit");
pub const ENTRY: Flag = Flag::new("entry");
pub const EVAL: Flag = Flag::new("eval");
pub const EXTERNAL_WEIGHTS: Flag = Flag::new("external_weights");
pub const EXTRA_CALIB: Flag = Flag::new("extra_calib");
pub const FULL_INTEGER: Flag = Flag::new("full_integer");
pub const GGUF_TEMPLATE: Flag = Flag::new("gguf_template");
pub const GROUP_SIZE: Flag = Flag::new("group_size");
pub const IMAGE_PREPROCESS: Flag = Flag::new("image_preprocess");
pub const INPUT: Flag = Flag::new("input");
pub const INPUTS: Flag = Flag::new("inputs");
pub const IO_TYPE: Flag = Flag::new("io_type");
pub const KEEP_WEIGHTS_PACKED: Flag = Flag::new("keep_weights_packed");
pub const LABELS: Flag = Flag::new("labels");
pub const LIMIT: Flag = Flag::new("limit");
pub const MAX_BITS: Flag = Flag::new("max_bits");
pub const MAX_DROP: Flag = Flag::new("max_drop");
pub const MAX_ELEMENTS: Flag = Flag::new("max_elements");
pub const MAX_LOOP_TRIPS: Flag = Flag::new("max_loop_trips");
pub const MAX_SIZE: Flag = Flag::new("max_size");
pub const MEAN: Flag = Flag::new("mean");
pub const MEASURE_UNITS: Flag = Flag::new("measure_units");
pub const MEMORY: Flag = Flag::new("memory");
pub const METHOD: Flag = Flag::new("method");
pub const NAMES: Flag = Flag::new("names");
pub const SYMMETRIC_QDQ: Flag = Flag::new("symmetric_qdq");
pub const VNNI: Flag = Flag::new("vnni");
pub const NHWC_INPUT: Flag = Flag::new("nhwc_input");
pub const NO_LABELS: Flag = Flag::new("no_labels");
pub const OPEN_SIZES: Flag = Flag::new("open_sizes");
pub const OUTPUT: Flag = Flag::new("output");
pub const PRESET: Flag = Flag::new("preset");
pub const QUANTIZE_STATE: Flag = Flag::new("quantize_state");
pub const REPORT: Flag = Flag::new("report");
pub const REQUIRE_INTEGER: Flag = Flag::new("require_integer");
pub const RESIZE: Flag = Flag::new("resize");
pub const ROTATE: Flag = Flag::new("rotate");
pub const SHARD: Flag = Flag::new("shard");
pub const SPEC: Flag = Flag::new("spec");
pub const SPLIT_INPUT_FILE: Flag = Flag::new("split_input_file");
pub const STATE: Flag = Flag::new("state");
pub const STATS: Flag = Flag::new("stats");
pub const STD: Flag = Flag::new("std");
pub const TARGET: Flag = Flag::new("target");
pub const TARGET_SQNR: Flag = Flag::new("target_sqnr");
pub const TEXT_LAYOUT: Flag = Flag::new("text_layout");
pub const TF_COMPATIBLE: Flag = Flag::new("tf_compatible");
pub const THREADS: Flag = Flag::new("threads");
pub const TOKENIZER: Flag = Flag::new("tokenizer");
pub const TUNE: Flag = Flag::new("tune");
pub const VERIFY: Flag = Flag::new("verify");
pub const WEIGHT_GRANULARITY: Flag = Flag::new("weight_granularity");
pub const WEIGHTS: Flag = Flag::new("weights");
pub const WITHOUT: Flag = Flag::new("without");
pub const WRITE_SPEC: Flag = Flag::new("write_spec");

// The values that messages advise.
pub const ACTIVATIONS_DYNAMIC: Flag = ACTIVATIONS.with("dynamic");
pub const ACTIVATIONS_STATIC: Flag = ACTIVATIONS.with("static");
pub const CLUSTER_RAY: Flag = CLUSTER.with("ray");
pub const DEVICE_JAX: Flag = DEVICE.with("jax");
pub const EFFORT_QUICK: Flag = EFFORT.with("quick");
pub const EMIT_INSTRUMENTED: Flag = EMIT.with("instrumented");
pub const EMIT_INTEGER: Flag = EMIT.with("integer");
pub const EMIT_STATS: Flag = EMIT.with("stats");
pub const IMAGE_PREPROCESS_RAW: Flag = IMAGE_PREPROCESS.with("raw");
pub const IO_TYPE_FLOAT: Flag = IO_TYPE.with("float");
pub const METHOD_AUTO: Flag = METHOD.with("auto");
pub const PRESET_W4: Flag = PRESET.with("w4");
pub const PRESET_W4A8: Flag = PRESET.with("w4a8");
pub const PRESET_W8: Flag = PRESET.with("w8");
pub const PRESET_W8A8: Flag = PRESET.with("w8a8");
pub const ROTATE_FOLDED: Flag = ROTATE.with("folded");
pub const ROTATE_RUN_TIME: Flag = ROTATE.with("run-time");
pub const TARGET_IREE: Flag = TARGET.with("iree");
pub const TARGET_LITERT: Flag = TARGET.with("litert");
pub const TARGET_LLAMA_CPP: Flag = TARGET.with("llama.cpp");
pub const TARGET_ONNXRUNTIME: Flag = TARGET.with("onnxruntime");
pub const TARGET_VLLM: Flag = TARGET.with("vllm");
pub const TARGET_XLA: Flag = TARGET.with("xla");
pub const TEXT_LAYOUT_LINES: Flag = TEXT_LAYOUT.with("lines");
pub const VERIFY_ALWAYS: Flag = VERIFY.with("always");
pub const WEIGHT_GRANULARITY_GROUP: Flag = WEIGHT_GRANULARITY.with("group");
