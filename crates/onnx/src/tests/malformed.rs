//! Every operator on random inputs and attributes. `QUANTIZE_ONNX_ROUNDS` sets the number of models for each.

use quantize_base::limits::check_size;
use quantize_engine::Plan;
use quantize_ir::Type;

use super::*;

/// A seeded xorshift generator.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn integer(&mut self) -> i64 {
        self.pick(&[0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 4, -1, -1, -2, 1 << 23, 1 << 31, i64::MAX, i64::MIN])
    }

    fn attribute(&mut self, name: &str) -> AttributeProto {
        const WORDS: &str =
            "linear cubic reflect edge wrap SAME_UPPER bidirectional mean tf_crop_and_resize ii->i ...i,i ij,jk,k";
        let (length, word) = (self.pick(&[1, 1, 2, 2, 4]), self.pick(&WORDS.split(' ').collect::<Vec<_>>()));
        let (i, f) = (Some(self.integer()), Some(self.integer() as f32));
        let ints = (0..length).map(|_| self.integer()).collect();
        AttributeProto { i, f, ints, ..AttributeProto::string(name, word) }
    }

    /// One node of `operator`, on inputs and constants of any shape.
    fn model(&mut self, operator: &str, attributes: &[&str]) -> ModelProto {
        let mut graph = GraphProto::default();
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let outputs = self.pick(&["y", "y", "y z"]);
        let mut only = NodeProto { domain: domain.into(), ..node(operator, "", outputs) };
        let usual_rank = self.below(6);
        for position in 0..self.pick(&[1, 2, 2, 3, 3, 4, 5, 7, 9]) {
            let (name, any_rank) = (format!("x{position}"), self.below(6));
            let rank = self.pick(&[usual_rank, usual_rank, usual_rank, any_rank, 1, 0]);
            let shape: Vec<_> = (0..rank).map(|_| self.pick(&[2, 2, 2, 2, 2, 2, 1, 1, 4, 4, 0])).collect();
            let element = self.pick(&[
                DataType::Float,
                DataType::Float,
                DataType::Int64,
                DataType::Int64,
                DataType::Uint8,
                DataType::Bool,
            ]);
            match self.below(if position == 0 { 4 } else { 8 }) {
                0..3 => {
                    let dims: Vec<_> = shape.iter().map(|&size| Some(size).filter(|_| self.below(4) > 0)).collect();
                    graph.input.push(ValueInfoProto::tensor(&name, element, &dims));
                }
                7 => {
                    only.input.push(String::new());
                    continue;
                }
                _ => {
                    let numbers: Vec<_> = (0..shape.iter().product()).map(|_| self.integer() as f64).collect();
                    let data = Tensor::from_numbers(element.scalar().unwrap(), &shape, numbers);
                    graph.initializer.push(TensorProto::new(&name, &data).unwrap());
                }
            }
            only.input.push(name);
        }
        let share = self.pick(&[2, 4, 16]);
        for name in attributes {
            only.attribute.extend((self.below(share) == 0).then(|| self.attribute(name)));
        }
        (graph.node, graph.output) = (vec![only], vec![ValueInfoProto::tensor("y", DataType::Float, &[])]);
        ModelProto { graph: Some(graph), ..model(21, Vec::new()) }
    }
}

/// Whether the model is imported and runs on zeros.
fn runs(bytes: Vec<u8>) -> bool {
    let run = || {
        let module = ModelFile::decode(bytes.into(), None)?.import(&|_| {})?;
        let zeros = |ty: &Type| {
            let shape: Vec<_> = ty.dims().unwrap().iter().map(|dim| dim.unwrap_or(2)).collect();
            check_size(&shape, 0).map(|()| Tensor::zeros(ty.scalar().unwrap(), &shape))
        };
        let inputs = module.functions[0].argument_types().map(zeros).collect::<Result<Vec<_>>>()?;
        Plan::new(&module, &module.functions[0], &[])?.run(&inputs)
    };
    run().is_ok()
}

#[test]
fn no_malformed_model_causes_a_panic() {
    const ATTRIBUTES: &str = "axis axes perm mode group strides pads dilations kernel_shape auto_pad ceil_mode output_shape \
        blocksize block_size bits K N num_heads kv_num_heads q_num_heads num_groups size batch_dims to direction layout \
        equation reduction coordinate_transformation_mode antialias onesided inverse do_rotary interleaved transA keepdims \
        rotary_embedding_dim accuracy_level training_mode linear_before_reset start exclusive new_axis";
    let rounds = std::env::var("QUANTIZE_ONNX_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let limits = Limits { most_elements: 1 << 12, most_loop_trips: 20, ..Limits::default() };
    let count_runs = || {
        let (mut random, mut ran, mut panicked) = (Random(0x9E37_79B9_7F4A_7C15), 0, Vec::new());
        for operator in operator_names().flat_map(|operator| std::iter::repeat_n(operator, rounds)) {
            let mut names: Vec<_> = ATTRIBUTES.split_whitespace().collect();
            // ONNX Runtime's operators refuse the attributes of others.
            let reads =
                |name: &&str| ["K", "N", "bits", "block_size", "num_heads", "kv_num_heads", "do_rotary"].contains(name);
            names.retain(|name| !operator.contains('.') || reads(name) || random.below(8) == 0);
            let mut bytes = random.model(operator, &names).encode_to_vec();
            if random.below(8) == 0 {
                let place = random.below(bytes.len());
                bytes[place] ^= 1 << random.below(8);
            }
            match std::panic::catch_unwind(|| runs(bytes)) {
                Ok(has_run) => ran += usize::from(has_run),
                Err(_) => panicked.push(operator),
            }
        }
        panicked.dedup();
        assert_eq!(panicked, [""; 0]);
        Ok(ran)
    };
    assert!(limits.run(1, &Cancel::default(), count_runs).unwrap() > 20 * rounds);
}
