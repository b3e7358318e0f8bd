//! Decides what takes each unit's place, and what the user should know about that.

use std::collections::{BTreeMap, HashMap};

use super::contraction::{Contraction, Obstacle};
use super::expansion::Expansion;
use super::experts::ExpertProduct;
use super::lookup::Lookup;
use super::matrix::{Matrices, MatrixProduct, PackedCodes, PackedLookup};
use super::table::Kind;
use super::{Form, Lowering};
use crate::choice::Choice;
use crate::error::Result;
use crate::flag::{EMIT_INTEGER, KEEP_WEIGHTS_PACKED};
use crate::ir::{Function, Index, Operation, Value};
use crate::model::Constants;
use crate::model::units::Domains;
use crate::options::spec::Spelling;
use crate::rewrite::recipe::{SavedRecipe, SavedUnit};
use crate::wording::{bytes, list};

pub enum Replacement {
    Contraction(Contraction, Spelling),
    Matrix(MatrixProduct, Spelling),
    Lookup(Lookup),
    PackedLookup(PackedLookup),
    Experts(ExpertProduct),
    /// The operation stays as it is, on float or dequantized operands.
    None,
}

pub struct Plan {
    /// By its result, each unit's operation with its marks.
    pub units: HashMap<Value, (Operation, Replacement)>,
    pub notes: Vec<String>,
}

impl Plan {
    pub fn of(function: &Function, lowering: Lowering) -> Result<Self> {
        let index = Index::new(function);
        let constants = Constants::new(&index);
        let recipe = SavedRecipe::read(&constants)?;
        let mut planner = Planner::new(&constants, &recipe, lowering);
        // A table's layout follows that of the product that shares it.
        let (tables, products): (Vec<_>, Vec<_>) = recipe.units.iter().partition(|saved| saved.unit.is_gather());
        let mut units = HashMap::new();
        for saved in products.into_iter().chain(tables) {
            let mut op = saved.op.clone();
            saved.record_on(&mut op);
            units.insert(saved.unit.result, (op, planner.replace(saved)));
        }
        Ok(Self { units, notes: planner.findings.notes() })
    }
}

/// For each unit of `recipe`, the spellings that `lowering` can give it. The first is the table's choice.
pub fn spellings_of_units(constants: &Constants, recipe: &SavedRecipe, lowering: Lowering) -> Vec<Vec<Spelling>> {
    let mut planner = Planner::new(constants, recipe, lowering);
    let mut all = Vec::new();
    for saved in &recipe.units {
        let matrix = planner.matrix(saved);
        let has_choice = matrix.is_some() || matches!(planner.contraction(saved), Ok(Some(_)));
        all.push(if has_choice { planner.spellings(Kind::of(saved, matrix.as_ref())) } else { Vec::new() });
    }
    all
}

struct Planner<'a> {
    constants: &'a Constants<'a>,
    recipe: &'a SavedRecipe<'a>,
    domains: Domains,
    matrices: Matrices,
    lowering: Lowering,
    findings: Findings,
}

impl<'a> Planner<'a> {
    fn new(constants: &'a Constants<'a>, recipe: &'a SavedRecipe<'a>, lowering: Lowering) -> Self {
        let (domains, matrices) = (Domains::find(constants), Matrices::new(recipe));
        Self { constants, recipe, domains, matrices, lowering, findings: Findings::default() }
    }

    fn replace(&mut self, saved: &SavedUnit) -> Replacement {
        let form = self.lowering.form;
        if saved.unit.is_gather() {
            if let Some(lookup) = self.has_table().then(|| PackedLookup::find(saved, &mut self.matrices)).flatten() {
                return Replacement::PackedLookup(lookup);
            }
            let Some(mut lookup) = Lookup::find(saved, form) else { return Replacement::None };
            lookup.is_shared_by_rows = self.matrices.holds(&lookup.table);
            return Replacement::Lookup(lookup);
        }
        if let Some(product) = ExpertProduct::find(self.recipe, saved).filter(|_| form == Form::Integer) {
            return Replacement::Experts(product);
        }
        if let Some(product) = self.matrix(saved) {
            return self.replace_matrix(saved, product);
        }
        match self.contraction(saved) {
            Ok(Some(contraction)) => return self.replace_contraction(saved, contraction),
            Ok(None) => {}
            Err(obstacle) => self.findings.computes_in_float(saved, obstacle),
        }
        self.choose(saved, &[Spelling::Float]);
        Replacement::None
    }

    fn replace_matrix(&mut self, saved: &SavedUnit, product: MatrixProduct) -> Replacement {
        let spelling = self.choose(saved, &self.spellings(product.kind()));
        let is_on_bytes = matches!(spelling, Spelling::Integer | Spelling::Split);
        if is_on_bytes {
            self.count_expansion(product.packed());
        }
        match product.kind() {
            Kind::UnevenMatrix { .. } => self.findings.computes_in_float(saved, Obstacle::UnevenGroups),
            Kind::Matrix { has_codes: true, .. } if !is_on_bytes => {
                self.findings.computes_in_float(saved, why_in_float(saved))
            }
            _ => {}
        }
        Replacement::Matrix(product, spelling)
    }

    fn replace_contraction(&mut self, saved: &SavedUnit, contraction: Contraction) -> Replacement {
        let kind = Kind::of(saved, None);
        let spelling = self.choose(saved, &self.spellings(kind));
        if spelling == Spelling::Float {
            let obstacle = if kind == Kind::Grouped { Obstacle::GroupedConvolution } else { why_in_float(saved) };
            self.findings.computes_in_float(saved, obstacle);
            return Replacement::None;
        }
        self.count_expansion(contraction.packed());
        let is_widened =
            !contraction.is_hybrid() && contraction.operand_scalar(8) != contraction.right_type().storage.scalar;
        self.findings.widens_weights |= is_widened && self.lowering.form == Form::Fused;
        Replacement::Contraction(contraction, spelling)
    }

    fn count_expansion(&mut self, codes: Option<&PackedCodes>) {
        if let Some(codes) = codes.filter(|_| self.lowering.workarounds.expansion == Expansion::AtLoad) {
            self.findings.expanded_at_load.insert(codes.packed.address(), [codes.packed.len(), codes.count()]);
        }
    }

    /// Whether the target has a table of spellings.
    fn has_table(&self) -> bool {
        self.lowering.spellings.is_some()
    }

    fn matrix(&mut self, saved: &SavedUnit) -> Option<MatrixProduct> {
        if self.has_table() { MatrixProduct::find(saved, &mut self.matrices) } else { None }
    }

    fn contraction(&mut self, saved: &SavedUnit) -> Result<Option<Contraction>, Obstacle> {
        if saved.unit.is_gather() {
            return Ok(None);
        }
        if let Some(kernel) = self.has_table().then(|| self.matrices.grouped_kernel(saved)).flatten() {
            return Contraction::with_grouped_kernel(self.constants, &self.domains, saved, kernel);
        }
        let found = Contraction::find(self.constants, &self.domains, saved)?;
        Ok(found.filter(|found| self.lowering.form == Form::Fused || !found.is_hybrid()))
    }

    fn spellings(&self, kind: Kind) -> Vec<Spelling> {
        self.lowering.spellings.map_or(vec![Spelling::Integer], |table| table(kind))
    }

    /// The unit's own choice if that is `possible`, or else the first.
    fn choose(&mut self, saved: &SavedUnit, possible: &[Spelling]) -> Spelling {
        match saved.spelling() {
            Some(asked) if possible.contains(&asked) => asked,
            Some(asked) => {
                self.findings.refused.entry((asked, possible[0])).or_default().push(saved.unit.name.clone());
                possible[0]
            }
            None => possible[0],
        }
    }
}

fn why_in_float(saved: &SavedUnit) -> Obstacle {
    if saved.spelling().is_some() { Obstacle::Chosen } else { Obstacle::Slower }
}

#[derive(Default)]
struct Findings {
    in_float: BTreeMap<Obstacle, Vec<String>>,
    /// By the spelling that was asked for, and the one that was given.
    refused: BTreeMap<(Spelling, Spelling), Vec<String>>,
    /// By its address, the bytes that each weight has, and those that it grows to.
    expanded_at_load: HashMap<usize, [usize; 2]>,
    widens_weights: bool,
}

impl Findings {
    fn computes_in_float(&mut self, saved: &SavedUnit, obstacle: Obstacle) {
        self.in_float.entry(obstacle).or_default().push(saved.unit.name.clone());
    }

    fn notes(self) -> Vec<String> {
        let mut notes = Vec::new();
        for (obstacle, names) in self.in_float {
            notes.push(format!("{}: dequantized and computed in float, since {}", list(names), obstacle.text()));
        }
        for ((asked, given), names) in self.refused {
            let (names, asked, given) = (list(names), asked.name(), given.name());
            notes.push(format!("{names}: spelled `{given}`, since this output has no `{asked}` for such units"));
        }
        if !self.expanded_at_load.is_empty() {
            let [packed, expanded] =
                [0, 1].map(|which| self.expanded_at_load.values().map(|sizes| sizes[which] as u64).sum());
            notes.push(format!(
                "{} of packed codes become {} of bytes when the module loads, in each function that reads them; \
                 {KEEP_WEIGHTS_PACKED} saves that memory, and is slower",
                bytes(packed),
                bytes(expanded)
            ));
        }
        if self.widens_weights {
            let note = format!(
                "fused operations need operands of one width, so weights are stored wider; \
                        {EMIT_INTEGER} keeps them small"
            );
            notes.push(note);
        }
        notes
    }
}
