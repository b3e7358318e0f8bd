//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use quantize_base::error::Result;
use quantize_emitter::{Emitter, Expression, MULTIPLY, of};
use quantize_ir::Value;

use super::Rule::One;
use super::elementwise::{ABS, EXP, EXP_MINUS_ONE, LOG_PLUS_ONE, TANH, plus, widened};
use super::{Node, Rules};

const LOGISTIC: &str = "stablehlo.logistic";

pub const RULES: Rules = &[
    ("PRelu", One(|e, node| node.first().map(|[x, slope]| e.compute(of(x).max(0.0) + of(x).min(0.0) * slope)))),
    (
        "Relu LeakyRelu ThresholdedRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish Swish Tanh Softplus Softsign Mish \
         Gelu Shrink com.microsoft.Gelu com.microsoft.QuickGelu",
        One(|e, node| activation(e, node, node.input(0)?)),
    ),
    ("com.microsoft.BiasGelu com.microsoft.FastGelu", One(biased_gelu)),
    ("SwiGLU GeGLU", One(gated)),
];

fn softplus(x: Value) -> Expression {
    of(x).max(0.0) + (of(x).then(ABS) * -1.0).then(EXP).then(LOG_PLUS_ONE)
}

fn gelu(x: Value, is_approximate: bool) -> Expression {
    let curve = match is_approximate {
        true => ((of(x) * x * x * 0.044715 + x) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).then(TANH),
        false => (of(x) * FRAC_1_SQRT_2).then("chlo.erf"),
    };
    of(x) * 0.5 * (curve + 1.0)
}

fn swish(x: Value, alpha: f64) -> Expression {
    of(x) * if alpha == 1.0 { of(x) } else { of(x) * alpha }.then(LOGISTIC)
}

/// The function `name` of `x`. `parameter` gives the value of an attribute, from its name and its default.
pub fn activated(name: &str, x: Value, parameter: impl Fn(&str, f64) -> f64) -> Option<Expression> {
    let alpha = |default| parameter("alpha", default);
    let below_zero = |curve: Expression| of(x).is("GE", 0.0).select(x, curve);
    Some(match name {
        "Relu" => of(x).max(0.0),
        "LeakyRelu" => below_zero(of(x) * alpha(0.01)),
        "ThresholdedRelu" => of(x).is("GT", alpha(1.0)).select(x, 0.0),
        "Elu" => below_zero(of(x).then(EXP_MINUS_ONE) * alpha(1.0)),
        "Selu" => below_zero(of(x).then(EXP_MINUS_ONE) * alpha(1.673_263_192)) * parameter("gamma", 1.050_701_022),
        "Celu" => below_zero((of(x) / alpha(1.0)).then(EXP_MINUS_ONE) * alpha(1.0)),
        "Sigmoid" => of(x).then(LOGISTIC),
        "HardSigmoid" => (of(x) * alpha(0.2) + parameter("beta", 0.5)).max(0.0).min(1.0),
        "HardSwish" => of(x) * (of(x) * (1.0 / 6.0) + 0.5).max(0.0).min(1.0),
        "Swish" | "SwiGLU" => swish(x, alpha(1.0)),
        "QuickGelu" => swish(x, alpha(1.702)),
        "Tanh" => of(x).then(TANH),
        "Softplus" => softplus(x),
        "Softsign" => of(x) / (of(x).then(ABS) + 1.0),
        "Mish" => of(x) * softplus(x).then(TANH),
        "Clip" => of(x).max(alpha(f64::NEG_INFINITY)).min(parameter("beta", f64::INFINITY)),
        "Shrink" => {
            let (bias, threshold) = (parameter("bias", 0.0), parameter("lambd", 0.5));
            of(x).is("LT", -threshold).select(of(x) + bias, of(x).is("GT", threshold).select(of(x) - bias, 0.0))
        }
        _ => return None,
    })
}

fn activation(e: &mut Emitter, node: &Node, x: Value) -> Result<Value> {
    if let Some(formula) = activated(node.kind(), x, |name, default| node.float(name, default)) {
        return Ok(e.compute(formula));
    }
    let is_approximate = match node.text("approximate", "none") {
        "none" => node.kind() == "FastGelu",
        "tanh" => true,
        _ => return Err(node.unknown("approximate")),
    };
    // In half floats, nothing is left of the negative side.
    let wide = widened(e, x);
    let result = e.compute(gelu(wide, is_approximate));
    Ok(e.convert(result, e.scalar_of(x)))
}

fn biased_gelu(e: &mut Emitter, node: &Node) -> Result<Value> {
    let x = plus(e, node.input(0)?, node.optional(1));
    activation(e, node, x)
}

fn gated(e: &mut Emitter, node: &Node) -> Result<Value> {
    let [gate, x] = node.first()?.map(|input| widened(e, input));
    let gate = activation(e, node, gate)?;
    let product = e.combine(MULTIPLY, gate, x);
    Ok(e.convert(product, e.scalar_of(node.input(0)?)))
}
