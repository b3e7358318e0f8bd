//! Writes small StableHLO models for tests. Every tensor is `f32` and static.

use crate::support::constant;

#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub shape: Vec<usize>,
}

impl Node {
    pub fn ty(&self) -> String {
        format!("tensor<{}f32>", self.shape.iter().map(|size| format!("{size}x")).collect::<String>())
    }
}

pub struct Graph {
    input: Node,
    lines: Vec<String>,
}

impl Graph {
    pub fn new(shape: &[usize]) -> (Self, Node) {
        let input = Node { name: "%x".into(), shape: shape.to_vec() };
        (Self { input: input.clone(), lines: Vec::new() }, input)
    }

    fn define(&mut self, shape: &[usize], text: impl FnOnce(&Node) -> String) -> Node {
        let node = Node { name: format!("%v{}", self.lines.len()), shape: shape.to_vec() };
        self.lines.push(format!("{} = {}", node.name, text(&node)));
        node
    }

    /// `attributes` follow the operands, as the op's custom form has them.
    pub fn op(&mut self, name: &str, operands: &[&Node], attributes: &str, shape: &[usize]) -> Node {
        let list = |spell: fn(&Node) -> String| operands.iter().map(|node| spell(node)).collect::<Vec<_>>().join(", ");
        let (names, types) = (list(|node| node.name.clone()), list(Node::ty));
        let names = if name == "convolution" { format!("({names})") } else { format!(" {names}") };
        self.define(shape, |result| format!("stablehlo.{name}{names}{attributes} : ({types}) -> {}", result.ty()))
    }

    pub fn constant(&mut self, shape: &[usize], values: &[f32]) -> Node {
        self.define(shape, |_| constant(&shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x"), values))
    }

    /// `x` times a matrix with as many rows as its last axis has elements.
    pub fn dot(&mut self, x: &Node, weights: &[f32]) -> Node {
        let (&rows, leading) = x.shape.split_last().unwrap();
        let weight = self.constant(&[rows, weights.len() / rows], weights);
        let contraction = format!(", contracting_dims = [{}] x [0]", leading.len());
        self.op("dot_general", &[x, &weight], &contraction, &[leading, &[weights.len() / rows]].concat())
    }

    /// A padded 3 by 3 convolution of NCHW data. `layout` orders the kernel's axes, as in `o, i, 0, 1`.
    pub fn convolution(&mut self, x: &Node, kernel: &Node, layout: &str, groups: usize) -> Node {
        let outputs = kernel.shape[layout.split(", ").position(|axis| axis == "o").unwrap()];
        let attributes = format!(
            " dim_numbers = [b, f, 0, 1]x[{layout}]->[b, f, 0, 1], window = {{pad = [[1, 1], [1, 1]]}} \
             {{batch_group_count = 1 : i64, feature_group_count = {groups} : i64}}"
        );
        self.op("convolution", &[x, kernel], &attributes, &[x.shape[0], outputs, x.shape[2], x.shape[3]])
    }

    /// Of a matrix.
    pub fn row_sums(&mut self, x: &Node) -> Node {
        let zero = self.define(&[], |_| "stablehlo.constant dense<0.0> : tensor<f32>".into());
        let sum =
            format!("stablehlo.reduce({} init: {}) applies stablehlo.add across dimensions = [1]", x.name, zero.name);
        self.define(&x.shape[..1], |sums| format!("{sum} : ({}, tensor<f32>) -> {}", x.ty(), sums.ty()))
    }

    pub fn binary(&mut self, name: &str, left: &Node, right: &Node) -> Node {
        self.op(name, &[left, right], "", &left.shape)
    }

    /// `x` combined with one number per index of `axis`, or with a single one.
    pub fn with(&mut self, name: &str, x: &Node, axis: usize, numbers: &[f32]) -> Node {
        let numbers = self.constant(&[numbers.len()], numbers);
        let spread = self.op("broadcast_in_dim", &[&numbers], &format!(", dims = [{axis}]"), &x.shape);
        self.binary(name, x, &spread)
    }

    pub fn finish(self, result: &Node) -> String {
        let (input, output) = (self.input.ty(), result.ty());
        format!(
            "func.func @main(%x: {input}) -> {output} {{\n{}\nreturn {} : {output}\n}}\n",
            self.lines.join("\n"),
            result.name
        )
    }
}
