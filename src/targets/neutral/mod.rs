//! Modules for no runtime in particular, in the forms of `--emit`.

use super::mlir::lower::Lowering;
use super::mlir::storage::Access;
use super::mlir::{self, Shardings};
use super::verify::Runtime;
use super::{Constraints, Lowered, Product, Registration, Target, Written, xla};
use crate::error::{Result, error};
use crate::flag::{self, CAST_DIALECT, EXTERNAL_WEIGHTS, TARGET_IREE, TARGET_XLA};
use crate::ir::CastDialect;
use crate::options::{Form, OutputForm};
use crate::rewrite::QuantizedModel;

pub static REGISTRATION: Registration = Registration {
    name: "",
    help: "",
    extensions: mlir::EXTENSIONS,
    options: &[flag::EMIT, flag::CAST_DIALECT, flag::EXTERNAL_WEIGHTS],
    new,
};

struct Neutral {
    form: Form,
    dialect: Option<CastDialect>,
}

fn new(options: &OutputForm) -> Result<Box<dyn Target>> {
    let form = options.emit.unwrap_or_default();
    if form == Form::Fused && options.external_weights.is_some() {
        return Err(error!("the fused form needs its weights as constants, with their scales in their types")
            .help(format!("leave out {EXTERNAL_WEIGHTS}, or use {TARGET_XLA}, {TARGET_IREE} or the default form")));
    }
    Ok(Box::new(Neutral { form, dialect: options.cast_dialect }))
}

impl Target for Neutral {
    fn constraints(&self) -> Constraints {
        let product = match self.form {
            Form::Instrumented => Product::Instrumented,
            Form::Stats => Product::Ranges,
            Form::Qcast => Product::Casts,
            Form::Qdq | Form::Fused | Form::Integer => Product::Lowered,
        };
        Constraints {
            product,
            lacks_kernels_for_groups: matches!(self.form, Form::Fused | Form::Integer),
            widens_weights: self.form == Form::Fused,
            is_convertible: matches!(self.form, Form::Qcast | Form::Qdq),
            ..Constraints::default()
        }
    }

    fn lower(&self, model: &QuantizedModel) -> Result<Lowered> {
        if matches!(self.form, Form::Instrumented | Form::Stats) {
            return Ok(Lowered { model: model.graph.clone(), notes: Vec::new() });
        }
        mlir::lowered(model, Lowering { form: self.form, dialect: self.dialect, ..Lowering::default() })
    }

    fn write(&self, _: &QuantizedModel, Lowered { model, notes }: Lowered) -> Result<Written> {
        // The other forms may go to a compiler that lacks Shardy.
        let shardings =
            if matches!(self.form, Form::Qcast | Form::Stats) { Shardings::InEffect } else { Shardings::Dormant };
        let mut written = mlir::written(model.into_module(), notes, shardings, Access::Arguments)?;
        if self.dialect.is_some() && self.form != Form::Qcast {
            written.warnings.push(format!("{CAST_DIALECT} has no effect, since only the qcast form has such casts"));
        }
        Ok(written)
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        (self.form == Form::Integer).then_some(&xla::RUNTIME)
    }
}
