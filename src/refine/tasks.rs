//! Decides which units are fitted together.

use std::collections::HashSet;

use super::experts::ExpertsTask;
use super::rows::RowLayout;
use super::shortfall::{Shortfall, Shortfalls};
use crate::ir::{Index, Value};
use crate::model::units::{ChannelMap, Geometry, Peers, Unit, UnitId, hidden_values};
use crate::options::spec::ActivationSetting;
use crate::rewrite::recipe::{EncodedId, EncodedWeight, Encoding, Recipe};
use crate::rewrite::stats_behind;
use crate::solve::Method;

pub enum Task {
    Weights(WeightTask),
    Experts(ExpertsTask),
    /// A product of two activations.
    Attention {
        unit: UnitId,
        inputs: [Value; 2],
    },
}

/// Weights that read the same inputs in the same way, as those of queries, keys and values do.
pub struct WeightTask {
    pub weights: Vec<EncodedId>,
    /// One for each use of the weights.
    pub sites: Vec<Site>,
    pub layout: RowLayout,
    /// The rows of each weight.
    pub width: usize,
    setting: Option<ActivationSetting>,
    /// False if the user or the module has fixed the ranges.
    pub may_move_ranges: bool,
    pub may_smooth: bool,
    /// Its input has been through no unit.
    pub reads_features: bool,
}

/// One input, and for each weight of the task the unit that multiplies the two.
pub struct Site {
    pub input: Value,
    pub side: usize,
    /// The axes of the input that hold its channels.
    pub axes: Vec<usize>,
    pub units: Vec<UnitId>,
    pub sums_last_axis: bool,
    /// Its entry point has samples.
    pub is_sampled: bool,
    /// The same use in other entry points, which gets the same range and correction.
    followers: Vec<Site>,
}

impl Site {
    pub fn with_followers(&self) -> impl Iterator<Item = &Site> {
        std::iter::once(self).chain(&self.followers)
    }
}

impl Task {
    /// The uses of its weights that the samples reach.
    pub fn sampled_sites(&self) -> impl Iterator<Item = &Site> {
        let weights = if let Self::Weights(task) = self { Some(task) } else { None };
        weights.into_iter().flat_map(WeightTask::all_sites).filter(|site| site.is_sampled)
    }
}

pub fn plan(index: &Index, units: &[Unit], peers: &Peers, recipe: &Recipe, shortfalls: &mut Shortfalls) -> Vec<Task> {
    let planner = Planner { index, units, peers, recipe, hidden: hidden_values(index, units) };
    let mut tasks = Vec::new();
    for weight in &recipe.weights {
        // An embedding's rows are looked up whole, so nearest rounding is the best that there is.
        let uses: Vec<_> = weight.uses.iter().copied().filter(|&unit| !units[unit].is_embedding()).collect();
        if uses.is_empty() {
            continue;
        }
        if let Some(task) = ExpertsTask::new(index, units, weight, &uses, &peers.is_sampled) {
            tasks.push(Task::Experts(task));
            continue;
        }
        match planner.weight_task(weight, &uses) {
            Ok(task) => join_or_push(&mut tasks, task),
            Err(shortfall) => shortfalls.add(shortfall, &uses),
        }
    }
    tasks.extend(units.iter().filter_map(|unit| planner.attention_task(unit)));
    tasks
}

fn join_or_push(tasks: &mut Vec<Task>, new: WeightTask) {
    /// Units that read one input lie close together.
    const MOST_TASKS_BACK: usize = 16;
    for task in tasks.iter_mut().rev().take(MOST_TASKS_BACK) {
        if let Task::Weights(task) = task
            && task.reads_like(&new)
        {
            task.weights.extend(new.weights);
            task.may_smooth &= new.may_smooth;
            for (site, new_site) in task.sites.iter_mut().zip(new.sites) {
                site.units.extend(new_site.units);
                for (follower, new_follower) in site.followers.iter_mut().zip(new_site.followers) {
                    follower.units.extend(new_follower.units);
                }
            }
            return;
        }
    }
    tasks.push(Task::Weights(new));
}

impl WeightTask {
    pub fn all_sites(&self) -> impl Iterator<Item = &Site> {
        self.sites.iter().flat_map(Site::with_followers)
    }

    /// True if leaving out an input's rows leaves out rows of the result, and affects no other use.
    pub fn has_maskable_rows(&self) -> bool {
        self.layout.is_matrix() && self.sites.len() == 1
    }

    fn reads_like(&self, other: &Self) -> bool {
        let reads = |site: &Site| (site.input, site.side, site.axes.clone(), site.followers.len());
        (&self.layout, self.setting) == (&other.layout, other.setting)
            && self.all_sites().map(reads).eq(other.all_sites().map(reads))
    }
}

struct Planner<'a> {
    index: &'a Index<'a>,
    units: &'a [Unit],
    peers: &'a Peers,
    recipe: &'a Recipe,
    hidden: HashSet<Value>,
}

impl Planner<'_> {
    fn weight_task(&self, weight: &EncodedWeight, uses: &[UnitId]) -> Result<WeightTask, Shortfall> {
        if weight.must_keep_sign {
            return Err(Shortfall::Domain);
        }
        let leads = |&unit: &UnitId| {
            self.peers.is_sampled[unit] && !self.peers.leaders[unit].iter().any(|leader| uses.contains(leader))
        };
        let (leaders, followers): (Vec<_>, Vec<_>) = uses.iter().copied().partition(leads);
        let &first = leaders.first().ok_or(Shortfall::TooFewRows)?;
        let mut task = WeightTask { sites: Vec::new(), ..self.task_of_one(weight, first).ok_or(Shortfall::Unusual)? };
        for (order, &unit) in leaders.iter().chain(&followers).enumerate() {
            let mut single = self.task_of_one(weight, unit).ok_or(Shortfall::Unusual)?;
            let site = single.sites.remove(0);
            if (&task.layout, task.setting) != (&single.layout, single.setting) {
                return Err(Shortfall::UnlikeUses);
            }
            task.may_move_ranges &= single.may_move_ranges;
            task.may_smooth &= single.may_smooth;
            if order < leaders.len() {
                task.sites.push(site);
            } else {
                self.site_to_follow(unit, &mut task.sites).followers.push(site);
            }
        }
        task.may_smooth &= self.tables_can_undo_smoothing(weight, &task.layout);
        Ok(task)
    }

    /// That of its leader, or of the one with the widest range if it has several.
    fn site_to_follow<'s>(&self, follower: UnitId, sites: &'s mut [Site]) -> &'s mut Site {
        let merit = |site: &Site| {
            let cast = self.recipe.encoding(site.units[0]).and_then(|encoding| encoding.casts[site.side].as_ref());
            (self.peers.leaders[follower].contains(&site.units[0]), cast.map_or(0.0, |cast| cast.range().width()))
        };
        let best =
            (1..sites.len()).fold(0, |best, next| if merit(&sites[next]) > merit(&sites[best]) { next } else { best });
        &mut sites[best]
    }

    /// `None` unless the unit is one activation times one weight matrix.
    fn task_of_one(&self, weight: &EncodedWeight, unit: UnitId) -> Option<WeightTask> {
        let unit = &self.units[unit];
        let encoding = self.recipe.encoding(unit.id)?;
        let (side, input) = unit.activations().next()?;
        let (layout, axes) = RowLayout::of(unit)?;
        let (rows, channels) = (weight.matrix.rows(), weight.matrix.channels());
        let has_sizes = |axes: &[usize], count, ty| ChannelMap::scaling(axes.to_vec(), vec![1.0; count]).fits(ty);
        let has_axis_ranges = encoding.casts[side].as_ref().is_some_and(|cast| cast.axis.is_some());
        if has_axis_ranges || !has_sizes(&unit.result_channels(1 - side), channels, &unit.result_type) {
            return None;
        }
        let may_move_ranges = self.may_move_ranges(unit, encoding);
        Some(WeightTask {
            weights: vec![weight.id],
            may_smooth: may_move_ranges && has_sizes(&axes, layout.channels(rows), &unit.operands[side].ty),
            may_move_ranges,
            reads_features: !self.hidden.contains(&input),
            sites: vec![Site {
                sums_last_axis: unit.operands[side].ty.rank().is_some_and(|rank| axes == [rank.max(1) - 1]),
                is_sampled: self.peers.is_sampled[unit.id],
                followers: Vec::new(),
                units: vec![unit.id],
                input,
                side,
                axes,
            }],
            layout,
            width: rows,
            setting: encoding.setting.activations,
        })
    }

    /// A table that shares a smoothed weight multiplies the rows that it looks up by the same factors.
    fn tables_can_undo_smoothing(&self, weight: &EncodedWeight, layout: &RowLayout) -> bool {
        let rows = weight.matrix.rows();
        weight.uses.iter().map(|&unit| &self.units[unit]).all(|unit| match &unit.geometry {
            Geometry::Gather(gather) => {
                let factors = ChannelMap::scaling(gather.offset_dims.clone(), vec![1.0; rows]);
                layout.channels(rows) == rows && factors.fits(&unit.result_type)
            }
            Geometry::Dot(_) | Geometry::Convolution(_) => true,
        })
    }

    fn attention_task(&self, unit: &Unit) -> Option<Task> {
        let encoding = self.recipe.encoding(unit.id).filter(|encoding| encoding.casts.iter().all(Option::is_some))?;
        if !matches!(unit.geometry, Geometry::Dot(_))
            || !self.peers.is_sampled[unit.id]
            || unit.experts.is_some()
            || !self.may_move_ranges(unit, encoding)
        {
            return None;
        }
        let inputs = [0, 1].map(|side| unit.operands[side].value);
        Some(Task::Attention { unit: unit.id, inputs })
    }

    fn may_move_ranges(&self, unit: &Unit, encoding: &Encoding) -> bool {
        let is_automatic = |inputs: ActivationSetting| inputs.method == Method::Auto && inputs.range.is_none();
        encoding.setting.activations.is_none_or(is_automatic)
            && !self.recipe.is_full_integer()
            && unit
                .activations()
                .all(|(_, input)| stats_behind(self.index, input).is_none() && !self.recipe.shares_cast_of(input))
    }
}
