//! What a job has to say, and which of its options it has used.

use std::collections::HashSet;

use super::machines;
use crate::flag::{self, EFFORT, Flag, TARGET_IREE, WEIGHT_GRANULARITY_GROUP};
use crate::options::{Options, given_in};

/// The result of a job that has run to its end.
pub struct Finished<T> {
    /// What was asked for. It is there even if it falls short.
    pub result: T,
    /// What the command line would print beside it.
    pub messages: Messages,
}

/// What a job has to say.
#[derive(Clone, Debug, Default)]
pub struct Messages {
    /// How the input was read, and what was decided.
    pub notes: Vec<String>,
    /// What may spoil the result, and the options that had no effect.
    pub warnings: Vec<String>,
    /// One sentence for each goal that is met.
    pub verdicts: Vec<String>,
    /// Why the result falls short. The command line exits with 3 if there is any.
    pub shortfalls: Vec<String>,
    /// The keywords of the options that some step has followed, or that the user has been warned of.
    accounted_for: HashSet<String>,
}

/// What must be the case if `option` goes unused.
fn why_unused(option: Flag) -> String {
    let reason = match option {
        flag::GROUP_SIZE => return format!("no weights are in groups of that size; see {WEIGHT_GRANULARITY_GROUP}"),
        flag::KEEP_WEIGHTS_PACKED => return format!("only {TARGET_IREE} expands weights at load"),
        flag::WITHOUT => return format!("the job has no such step at this {EFFORT} and with these settings"),
        flag::PRESET | flag::WEIGHT_GRANULARITY => "no unit that is written takes its setting from it",
        flag::METHOD | flag::STATS => "no range is chosen by it",
        flag::ACTIVATIONS => "no activation takes its scales from it",
        flag::FULL_INTEGER => "no activations are quantized",
        flag::EFFORT => "the job has no such step",
        flag::CALIB => "nothing is calibrated or measured on those samples",
        flag::EVAL | flag::LABELS | flag::NO_LABELS => "nothing is measured",
        flag::STATE | flag::LIMIT => "no samples are read",
        flag::INPUT => "no arrays, tables or texts are read",
        flag::IMAGE_PREPROCESS | flag::MEAN | flag::STD | flag::RESIZE | flag::CROP => "no image files are read",
        flag::TOKENIZER | flag::TEXT_LAYOUT => "no texts are read",
        flag::CHAT_TEMPLATE | flag::EXTRA_CALIB => "no model with state is run on such text",
        flag::DEVICE => "this job has no layers to compute",
        flag::CLUSTER => "nothing is calibrated, and no layers can be fitted side by side",
        flag::NAMES => "no layer is named",
        flag::ENTRY => "the module is only printed",
        flag::CAST_DIALECT => "only the qcast form has such casts",
        _ => "this job has no use for it",
    };
    reason.into()
}

impl Messages {
    /// A step calls this for the options that it follows. Any other that was given gets a warning.
    pub(super) fn uses(&mut self, flags: &[Flag]) {
        self.accounted_for.extend(flags.iter().map(|flag| flag.keyword.to_owned()));
    }

    pub(super) fn warn_of_unused(&mut self, options: &Options) {
        machines::record_use(self);
        self.accounted_for.extend(options.caller.implied.iter().cloned());
        for keyword in given_in(options) {
            let option = Flag::new(&keyword);
            if self.accounted_for.insert(keyword.clone()) {
                self.warnings.push(format!("{option} has no effect, since {}", why_unused(option)));
            }
        }
        // The two sets of samples of a job often give the same messages.
        for messages in [&mut self.notes, &mut self.warnings] {
            let mut seen = HashSet::new();
            messages.retain(|message| seen.insert(message.clone()));
        }
    }

    pub(super) fn add_verdict(&mut self, is_met: bool, verdict: String) {
        if is_met {
            self.verdicts.push(verdict);
        } else {
            self.shortfalls.push(verdict);
        }
    }

    /// Everything, for a report.
    pub(super) fn all(&self) -> Vec<String> {
        [&self.warnings[..], &self.notes, &self.verdicts, &self.shortfalls].concat()
    }
}
