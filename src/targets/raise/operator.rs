//! The operators of a raised graph, and their options. Images have their channels last.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Opcode {
    Add,
    Concatenation,
    #[strum(serialize = "CONV_2D")]
    Conv2d,
    #[strum(serialize = "DEPTHWISE_CONV_2D")]
    DepthwiseConv2d,
    Dequantize,
    EmbeddingLookup,
    Floor,
    FullyConnected,
    Logistic,
    #[strum(serialize = "MAX_POOL_2D")]
    MaxPool2d,
    Mul,
    Reshape,
    ResizeBilinear,
    Softmax,
    Tanh,
    Pad,
    Gather,
    Transpose,
    Mean,
    Sub,
    Div,
    StridedSlice,
    Exp,
    Cast,
    Maximum,
    ArgMax,
    Minimum,
    Less,
    Padv2,
    Greater,
    GreaterEqual,
    LessEqual,
    Slice,
    Sin,
    TransposeConv,
    Equal,
    NotEqual,
    Log,
    Sum,
    Sqrt,
    Rsqrt,
    Pow,
    ArgMin,
    ReduceProd,
    ReduceMax,
    LogicalOr,
    LogicalAnd,
    LogicalNot,
    ReduceMin,
    ReduceAny,
    ResizeNearestNeighbor,
    LeakyRelu,
    Abs,
    Ceil,
    #[strum(serialize = "REVERSE_V2")]
    ReverseV2,
    Cos,
    Elu,
    Quantize,
    Round,
    HardSwish,
    While,
    #[strum(serialize = "SELECT_V2")]
    SelectV2,
    BatchMatmul,
    Cumsum,
    BroadcastTo,
    #[strum(serialize = "CONV_3D")]
    Conv3d,
    ReduceAll,
    Gelu,
    DynamicUpdateSlice,
    Atan2,
    Sign,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FusedActivation {
    #[default]
    None,
    Relu,
    ReluMinusOneToOne,
    Relu6,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padding {
    Same,
    Valid,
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
    pub opcode: Opcode,
    pub options: Options,
    pub activation: FusedActivation,
}

impl Opcode {
    pub fn with(self, options: Options) -> Operator {
        Operator { opcode: self, options, activation: FusedActivation::None }
    }
}

impl From<Opcode> for Operator {
    fn from(opcode: Opcode) -> Self {
        opcode.with(Options::None)
    }
}
