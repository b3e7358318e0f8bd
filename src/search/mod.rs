mod goal;
pub use goal::Goal;
pub struct Finding {
    pub verdict: String,
    pub is_met: bool,
    pub report: crate::report::SearchReport,
}
pub fn search(
    _: &crate::pipeline::Job,
    _: crate::pipeline::Network,
    _: crate::spec::Settings,
    goal: Goal,
    _: Option<&crate::dataset::Dataset>,
) -> crate::Result<(crate::pipeline::Outcome, Finding)> {
    crate::error::bail!("searching for {goal} is not supported")
}
