"""Exports a Keras model in the TF dialect, with a TFRecord and a spec as TensorFlow's quantizer takes them.

Needs tensorflow and keras.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.compiler.mlir.quantization.tensorflow.python import (
    representative_dataset,
)

model = keras.Sequential(
    [
        keras.Input((16, 16, 3), name="image"),
        keras.layers.Conv2D(8, 3, activation="relu", name="stem"),
        keras.layers.Conv2D(8, 3, activation="relu", name="body"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(10, name="head"),
    ]
)
images = np.random.default_rng(0).normal(size=(32, 1, 16, 16, 3)).astype(np.float32)
model.export("saved_model", verbose=False)

# The debug info holds the node names.
text = tf.mlir.experimental.convert_saved_model_v1(
    "saved_model",
    exported_names="serving_default",
    tags="serve",
    lift_variables=True,
    include_variables_in_initializers=False,
    show_debug_info=True,
)
Path("model.mlir").write_text(text)

saver = representative_dataset.TfRecordRepresentativeDatasetSaver({"serving_default": "calib.tfrecord"})
saver.save({"serving_default": [{"image": image} for image in images]})

Path("options.txtpb").write_text("""\
representative_datasets { key: "serving_default" value { tfrecord_file_path: "calib.tfrecord" } }
enable_per_channel_quantization: true
unit_wise_quantization_specs {
  unit { node_name: ".*stem.*" }
  quantization_method { preset_method: METHOD_NO_QUANTIZE }
}
""")
