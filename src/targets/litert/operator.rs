//! LiteRT's builtin operators and their options, with the numbers of `schemas/tflite.fbs`.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Builtin {
    Add = 0,
    Concatenation = 2,
    #[strum(serialize = "CONV_2D")]
    Conv2d = 3,
    #[strum(serialize = "DEPTHWISE_CONV_2D")]
    DepthwiseConv2d = 4,
    Dequantize = 6,
    EmbeddingLookup = 7,
    Floor = 8,
    FullyConnected = 9,
    Logistic = 14,
    #[strum(serialize = "MAX_POOL_2D")]
    MaxPool2d = 17,
    Mul = 18,
    Reshape = 22,
    ResizeBilinear = 23,
    Softmax = 25,
    Tanh = 28,
    Pad = 34,
    Gather = 36,
    Transpose = 39,
    Mean = 40,
    Sub = 41,
    Div = 42,
    StridedSlice = 45,
    Exp = 47,
    Cast = 53,
    Maximum = 55,
    ArgMax = 56,
    Minimum = 57,
    Less = 58,
    Padv2 = 60,
    Greater = 61,
    GreaterEqual = 62,
    LessEqual = 63,
    Slice = 65,
    Sin = 66,
    TransposeConv = 67,
    Equal = 71,
    NotEqual = 72,
    Log = 73,
    Sum = 74,
    Sqrt = 75,
    Rsqrt = 76,
    Pow = 78,
    ArgMin = 79,
    ReduceProd = 81,
    ReduceMax = 82,
    LogicalOr = 84,
    LogicalAnd = 86,
    LogicalNot = 87,
    ReduceMin = 89,
    ReduceAny = 91,
    ResizeNearestNeighbor = 97,
    LeakyRelu = 98,
    Abs = 101,
    Ceil = 104,
    #[strum(serialize = "REVERSE_V2")]
    ReverseV2 = 105,
    Cos = 108,
    Elu = 111,
    Quantize = 114,
    Round = 116,
    HardSwish = 117,
    While = 119,
    #[strum(serialize = "SELECT_V2")]
    SelectV2 = 123,
    BatchMatmul = 126,
    Cumsum = 128,
    BroadcastTo = 130,
    #[strum(serialize = "CONV_3D")]
    Conv3d = 132,
    ReduceAll = 140,
    Gelu = 150,
    DynamicUpdateSlice = 151,
    Atan2 = 156,
    Sign = 158,
}

impl Builtin {
    /// Whether it computes on codes, from any scales to any other.
    pub fn has_integer_kernel(self) -> bool {
        use Builtin::*;
        matches!(self, Add | Sub | Mul | Mean | BatchMatmul | Abs | Rsqrt)
            || matches!(self, Logistic | Tanh | Softmax | Gelu | LeakyRelu)
    }

    pub fn takes_activation(self) -> bool {
        use Builtin::*;
        matches!(self, Add | Sub | Mul | Conv2d | DepthwiseConv2d | TransposeConv | Conv3d | FullyConnected)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FusedActivation {
    #[default]
    None = 0,
    Relu = 1,
    ReluMinusOneToOne = 2,
    Relu6 = 3,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padding {
    Same = 0,
    Valid = 1,
}

/// Each list has one entry for each spatial axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub padding: Padding,
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
}

impl Window {
    pub fn of_one_pixel() -> Self {
        Self { padding: Padding::Valid, sizes: vec![1; 2], strides: vec![1; 2], dilations: vec![1; 2] }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Options {
    #[default]
    None,
    Window(Window),
    Depthwise {
        window: Window,
        multiplier: usize,
    },
    Axis(usize),
    BatchMatmul {
        is_right_transposed: bool,
    },
    Gelu {
        is_approximate: bool,
    },
    Slope(f32),
    Bilinear {
        aligns_corners: bool,
    },
    /// A position in the graph's `loops`.
    Loop(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operator {
    pub builtin: Builtin,
    pub options: Options,
    pub activation: FusedActivation,
}

impl Builtin {
    pub fn with(self, options: Options) -> Operator {
        Operator { builtin: self, options, activation: FusedActivation::None }
    }
}

impl From<Builtin> for Operator {
    fn from(builtin: Builtin) -> Self {
        builtin.with(Options::None)
    }
}
