use ndarray::Array2;

use super::weights::{emit_stored, restore_layout};
use crate::engine::Evaluator;
use crate::ir::{Block, Builder, CastDialect, Function, Index, Operation, Scalar, Type, Values};
use crate::model::units::WeightView;
use crate::rewrite::recipe::EncodedMatrix;
use crate::solve::{Format, Sharing, WeightGrid};
use crate::tests::fixtures::noise;

#[test]
fn an_emitted_weight_dequantizes_to_its_matrix_in_the_operands_layout() {
    let weights = noise(1, 6, 4);
    for sharing in [Sharing::Tensor, Sharing::Channel, Sharing::Group(3), Sharing::Group(4)] {
        let matrix =
            WeightGrid::spanning(weights.view(), Format::weight(4, false, sharing)).round_to_nearest(weights.view());
        let encoded = EncodedMatrix::new(matrix.clone(), None);
        let mut values = Values::default();
        // The channels lie between the two summed axes.
        let value = values.add(Type::tensor(&[2, 4, 3], Scalar::F32));
        let view = WeightView { value, shape: vec![2, 4, 3], reduced: vec![0, 2], path: Vec::new() };

        let mut builder = Builder::new(&mut values);
        let stored = emit_stored(&mut builder, &view, &encoded, CastDialect::Quant);
        let restored = restore_layout(&mut builder, stored, &view, &encoded);
        builder.emit(Operation::new("func.return", &[restored], &[]));
        let function = Function::new("main", Block::new(Vec::new(), builder.finish()), values);

        let tensor = Evaluator::new(&Index::new(&function)).get(restored).unwrap().transposed(&[0, 2, 1]);
        let found = Array2::from_shape_vec((6, 4), tensor.to_f32().into_owned()).unwrap();
        assert!((found - matrix.dequantized()).iter().all(|error| error.abs() < 1e-6), "{sharing:?}");
    }
}
