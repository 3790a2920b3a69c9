"""What to pass to a Keras class, by its name and the names of its parameters.

A layer's input is written SIDES or SIDES:KIND, without the batch. The host's sweep/keras_source.py
says how each kind of input, and each task of a loss or a metric, is drawn.
"""

import re
from typing import Any, Dict, List, Sequence, TypeVar

T = TypeVar("T")

LEFT_OUT = {
    **dict.fromkeys(
        ("Layer", "Wrapper", "Loss", "Metric", "Optimizer", "LearningRateSchedule", "Initializer"),
        "a base class",
    ),
    **dict.fromkeys(("InputLayer", "InputSpec", "OptimizerMap"), "computes nothing"),
    **dict.fromkeys(
        ("TFSMLayer", "FlaxLayer", "JaxLayer", "TorchModuleWrapper"),
        "runs a model from outside Keras",
    ),
}

REQUIRED = {
    "activation": '"tanh"',
    "axes": "-1",
    "boundaries": "[0]",
    "cell": "keras.layers.SimpleRNNCell(3)",
    "cells": "[keras.layers.GRUCell(3), keras.layers.SimpleRNNCell(2)]",
    "decay_rate": "0.5",
    "dims": "(2, 1)",
    "equation": '"...a,ab->...b"',
    "factor": "0.4",
    "filters": "4",
    "fn": "keras.losses.mean_absolute_error",
    "function": "keras.ops.tanh",
    "height": "4",
    "height_factor": "0.3",
    "initial_learning_rate": "0.1",
    "inner_optimizer": "keras.optimizers.SGD(0.05)",
    "input_dim": "8",
    "layer": "keras.layers.Dense(3)",
    "layers": "[keras.layers.Rescaling(2.0)]",
    "num_bins": "5",
    "num_classes": "3",
    "num_query_heads": "4",
    "optimizer_map": "keras.optimizers.OptimizerMap("
    'keras.optimizers.SGD(0.05), {".*bias": keras.optimizers.Adam(0.05)})',
    "output_dim": "4",
    "rate": "0.3",
    "stddev": "0.3",
    "target_class_ids": "[0, 2]",
    "target_shape": "(-1,)",
    "units": "4",
    "values": "[0.1, 0.02]",
    "width": "3",
    "width_factor": "0.3",
    **dict.fromkeys(("precision", "recall", "sensitivity", "specificity"), "0.5"),
}

# By a pattern for the class's name: what it needs beside, or in place of, the above.
ARGUMENTS: Dict[str, Dict[str, str]] = {
    "Bidirectional": {"layer": "keras.layers.LSTM(2)"},
    "GroupNormalization": {"groups": "2"},
    "ActivityRegularization": {"l2": "0.05"},
    "CategoryEncoding": {"num_tokens": "8"},
    "Discretization": {"bin_boundaries": "[-0.5, 0.0, 0.5]"},
    "IntegerLookup": {"vocabulary": "[2, 3, 5]"},
    "StringLookup": {"vocabulary": '["a", "b"]'},
    "Normalization": {"mean": "0.5", "variance": "2.0"},
    "MelSpectrogram": {"fft_length": "8", "sequence_stride": "4", "num_mel_bins": "3"},
    "STFTSpectrogram": {"frame_length": "4", "frame_step": "2", "fft_length": "4"},
    "ContrastLimited.*": {"tile_grid_size": "(2, 2)"},
    "RandomColorJitter": {"brightness_factor": "0.3"},
    "RandomPosterization": {"factor": "4"},
    "AugMix": {
        "num_chains": "1",
        "chain_depth": "1",
        "all_ops": "False",
    },  # or tracing takes minutes
    "RandAugment": {"num_ops": "1"},
    "TextVectorization": {"vocabulary": '["a", "b"]', "output_sequence_length": "2"},
    "RandomShear": {"x_factor": "0.3"},
    ".*TopK.*": {"k": "2"},
    "(Mean)?IoU": {"sparse_y_pred": "False"},
}
# A program of these takes as long as 3 to 50 others. The options of a cell also run in its layer.
SLOW_TO_TRACE = re.compile("AugMix|RandAugment|ConvLSTM[23]D|.*Cell")
WRAPPERS = {
    ".*Cells?": "keras.layers.RNN({})",
    "Mean|Sum": "of_predictions({})",
}
# What a loss or a metric takes as its targets. The first pattern that fits counts.
TASKS = {
    "CTC": "transcripts",
    "Circle": "pairs",
    "Sparse.*|(Mean)?IoU|.*Generalized.*": "sparse",
    ".*Categorical.*|KLDivergence|F.*Score|OneHot.*": "categorical",
    "Accuracy": "exact",
    "Binary.*|.*Hinge|AUC|Dice|Tversky|Poisson|.*Logarithmic.*|(False|True|Prec|Rec|Sens|Spec).*": (
        "binary"
    ),
}
POLICIES = {
    "DTypePolicy": ["float16", "bfloat16", "float64", "mixed_float16", "mixed_bfloat16"],
    "FloatDTypePolicy": ["float32"],
    "QuantizedDTypePolicy": ["int8"],
    "Int4DTypePolicy": ["int4"],
    "QuantizedFloat8DTypePolicy": ["float8"],
}

# Every program sets its own weights, and `dtype` is tried through the policies.
SKIPPED_OPTIONS = re.compile(
    r"name|dtype|seed|\w+_initializer|bounding_box_format|encoding|use_cudnn|flash_attention"
    r"|sparse|ragged|learning_rate|\w+_token|vocabulary\w*|sparse_y_(true|pred)"
)
NEEDED_WITH = {
    "ema_momentum": ["use_ema=True"],
    "ema_overwrite_frequency": ["use_ema=True"],
    "nesterov": ["momentum=0.5"],
    "lora_alpha": ["lora_rank=2"],
}

_OPTIONS: Dict[str, Sequence[str]] = {
    "activation": ['"relu"', '"tanh"'],
    "attention_axes": ["(1,)"],
    "axis": ["1"],  # never 0, which would mix the rows of a batch
    "bias_axes": ['"b"'],
    "class_id": ["1"],
    "clipnorm": ["0.05"],
    "clipvalue": ["0.02"],
    "data_format": ['"channels_first"'],
    "depth_multiplier": ["2"],
    "dilation_rate": ["2"],
    "dynamic_growth_steps": ["1"],
    "ema_overwrite_frequency": ["2"],
    "global_clipnorm": ["0.05"],
    "gradient_accumulation_steps": ["2"],
    "groups": ["2", "-1"],
    "ignore_class": ["0"],
    "label_smoothing": ["0.2"],
    "label_weights": ["[1.0, 2.0, 3.0]"],
    "logit_soft_cap": ["1.0"],
    "lora_alpha": ["4"],
    "lora_rank": ["2"],
    "loss_scale_factor": ["8.0"],
    "max_value": ["0.5"],
    "merge_mode": ['"sum"', '"mul"', '"ave"', "None"],
    "ngrams": ["2"],
    "num_oov_indices": ["2"],
    "num_regressors": ["2"],
    "num_thresholds": ["5"],
    "output_padding": ["0"],
    "power_iterations": ["2"],
    "recurrent_activation": ['"hard_sigmoid"'],
    "reduction": ['"sum"', '"mean"', '"mean_with_sample_weight"', "None"],
    "shared_axes": ["[1]"],
    "sliding_window": ["2"],
    "strides": ["2"],
    "threshold": ["0.3"],
    "thresholds": ["[0.3, 0.6]"],
    "top_k": ["2"],
    "value_dim": ["3"],
    "warmup_steps": ["1"],
    "warmup_target": ["0.2"],
    "weight_decay": ["0.5"],
}


def options_of(role: str, name: str) -> Dict[str, Sequence[str]]:
    """The table of values for the option of this name."""
    if name.endswith("_regularizer"):
        return {name: ["keras.regularizers.L1L2(0.05, 0.05)"]}
    if name.endswith("_constraint"):
        return {name: ["keras.constraints.MaxNorm(0.2)"]}
    if name == "axis" and role != "layer":
        return {name: ["-1", "1"]}
    return _OPTIONS


def by_name(table: Dict[str, T], name: str, default: T) -> T:
    return next((value for key, value in table.items() if re.fullmatch(key, name)), default)


def input_forms(layer: Any) -> List[str]:
    """The inputs to try, in order.

    An image layer would also take a batch of sequences, as one image whose rows it then mixes.
    """
    name, module = layer.__name__, layer.__module__
    special = {
        "(Additive)?Attention": ["5,4:pair"],
        ".*Attention": ["5,4:attends"],
        ".*Embedding|CategoryEncoding|Hashing|IntegerLookup": ["5:tokens"],
        "HashedCrossing": ["1:crossed"],
        "StringLookup|TextVectorization": ["1:text"],
        "MelSpectrogram": ["32"],
        "STFTSpectrogram": ["16,1"],
        "ConvLSTM1D": ["2,4,2"],
        "ConvLSTM2D": ["2,4,4,2"],
        "ConvLSTM3D": ["2,3,3,3,2"],
        ".*2D": ["6,6,4"],
        ".*3D": ["4,4,4,2"],
    }
    if "image_preprocessing" in module:
        return ["6,6,3:image"]
    if "merging" in module:
        return ["5,4:pair"]
    return by_name(special, name, ["5,4", "6,6,4", "4,4,4,2", "6"])
