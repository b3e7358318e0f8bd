use crate::ir::{Scalar, Tensor};
use crate::model::units::Bounds;
use crate::solve::Range;
use crate::targets::raise::graph::{Graph, Port, TensorInfo};
use crate::targets::raise::grid::{Grid, I16};
use crate::targets::raise::kernels::Finish;
use crate::targets::raise::operator::{FusedActivation, Opcode};
use crate::targets::raise::view::{View, order_of};

fn builtins(graph: &Graph) -> Vec<Opcode> {
    graph.nodes.iter().map(|node| node.operator.opcode).collect()
}

fn grid(min: f64, max: f64) -> Grid {
    Grid::covering(Range { min, max }, Scalar::I8)
}

#[test]
fn elements_move_only_when_their_order_changes() {
    let mut graph = Graph::default();
    let image = graph.add(TensorInfo::plain(&[1, 3, 4, 5], Scalar::F32));
    let nhwc = View::plain(image, &[1, 3, 4, 5]).transposed(&[0, 2, 3, 1]);
    assert_eq!(graph.arrange(&nhwc, &order_of([0, 3, 1, 2])), image);

    let turned = graph.plain(&nhwc);
    assert_eq!((graph.plain(&nhwc), graph.shape(turned)), (turned, vec![1, 4, 5, 3]));
    assert_eq!(builtins(&graph), [Opcode::Transpose]);
}

#[test]
fn a_bound_is_fused_or_left_to_saturation_or_applied() {
    let bounded = |lower, upper, result: Grid| {
        let mut graph = Graph::default();
        let input = graph.add(TensorInfo::on_grid(&[4], grid(-8.0, 8.0)));
        let finish = Finish { bounds: Bounds { lower: Some(lower), upper: Some(upper) }, grid: Some(result) };
        graph.compute(Opcode::Add, &[input, input], &[], &[4], finish);
        (graph.nodes[0].operator.activation, builtins(&graph))
    };
    assert_eq!(bounded(0.0, 6.0, grid(0.0, 8.0)), (FusedActivation::Relu6, vec![Opcode::Add]));
    assert_eq!(bounded(0.0, 2.0, grid(0.0, 2.0)), (FusedActivation::Relu, vec![Opcode::Add]));
    assert_eq!(bounded(0.0, 2.0, grid(0.0, 8.0)), (FusedActivation::Relu, vec![Opcode::Add, Opcode::Minimum]));
}

#[test]
fn a_sigmoid_gives_the_one_grid_that_its_kernel_has() {
    let mut graph = Graph::default();
    let input = graph.add(TensorInfo::on_grid(&[4], grid(-8.0, 8.0)));
    graph.compute(Opcode::Logistic, &[input], &[], &[4], Finish::on(Some(grid(0.0, 0.5))));
    assert_eq!(builtins(&graph), [Opcode::Logistic, Opcode::Quantize]);
    assert_eq!(
        graph.grid(graph.nodes[0].output),
        Some(Grid { scalar: Scalar::I8, scale: 1.0 / 256.0, zero_point: -128 })
    );
}

#[test]
fn widening_keeps_every_code() {
    for narrow in [grid(0.0, 5.0), grid(-5.0, 0.0), grid(-1.0, 3.0)] {
        let wide = narrow.widened_to(I16);
        for steps in [-128 - narrow.zero_point, 127 - narrow.zero_point] {
            assert_eq!(wide.code(steps as f32 * narrow.scale), 128.0 * steps as f64);
        }
    }
}

#[test]
fn constants_are_aligned_and_written_once() {
    let mut graph = Graph::default();
    let mut tensor = graph.add(TensorInfo::plain(&[101], Scalar::I8));
    graph.inputs.push(Port { name: "x".into(), tensor });
    for byte in [0x55i8, 0x66, 0x55] {
        let constant = graph.constant(Tensor::new(&[101], vec![byte; 101]));
        tensor = graph.moved(Opcode::Maximum, &[tensor, constant], &[101]);
    }
    graph.outputs.push(Port { name: "y".into(), tensor });
    let bytes = super::write::write(&[graph]).unwrap();
    assert_eq!(&bytes[4..8], b"TFL3");
    for byte in [0x55, 0x66] {
        let starts: Vec<_> = (0..bytes.len()).filter(|&start| bytes[start..].starts_with(&[byte; 101])).collect();
        assert!(matches!(starts[..], [start] if start % 16 == 0), "{starts:?}");
    }
}
