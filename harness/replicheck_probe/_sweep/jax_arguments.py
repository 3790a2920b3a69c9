"""What to pass to a JAX function, by the names of its parameters.

An input is written SIDES or SIDES:KIND. R and C are the sides of the program's matrix, and a digit
is itself. The host's sweep/jax_source.py says how each kind is drawn.
"""

import re
from typing import Dict, Optional, Sequence

# Tried in this order, for all the arrays of a call at once.
INPUT_FORMS = ("RC", "RC:int", "R", "RR:definite", "R:int", "RC:bool", "RC:complex", "RC4", "R3")
# Parameters that take several arrays.
LISTS = ("arrays", "tup", "operands", "keys")
# Without these, the size of the result would depend on the data.
STATIC_SIZES = ("size", "length")

REQUIRED = {
    "axis": "0",
    "axes": "(0,)",
    "axis1": "0",
    "axis2": "1",
    "axis_name": '"i"',
    "deg": "2",
    "destination": "1",
    "dimension": "0",
    "dimensions": "(0,)",
    "dtype": "jnp.float16",
    "fill_value": "1.5",
    "index_dtype": "jnp.int32",
    "indices_or_sections": "[1, 3]",
    "k": "3",
    "kth": "2",
    "n": "3",
    "new_dtype": "jnp.int32",
    "new_shape": "(5, 7)",
    "num_classes": "5",
    "pad_width": "(3, 1)",
    "permutation": "(1, 0)",
    "q": "0.3",
    "rank": "3",
    "repeats": "2",
    "reps": "(2, 3)",
    "shift": "3",
    "source": "0",
    "start_dimension": "0",
}

_MASK = "jnp.cos(x) > 0.8"
OPTIONS: Dict[str, Sequence[str]] = {
    "append": ["1.5"],
    "axes": ["(0,)", "(1, 0)"],
    "axis": ["0", "-1", "None"],
    "bins": ["3"],
    "ddof": ["1"],
    "density": ["True"],
    "dimension": ["0"],
    "fill_value": ["2"],
    "initial": ["0.5"],
    "k": ["-3", "2"],
    "n": ["2", "5"],
    "offset": ["-3", "2"],
    "ord": ["1", "-1", "np.inf", '"nuc"'],
    "prepend": ["1.5"],
    "s": ["(6, 14)"],
    "weights": ["abs(x)"],
    "where": [_MASK],
    # A promise that the inputs do not keep, or a choice of an unspecified result.
    **dict.fromkeys(("assume_unique", "unique_indices", "indices_are_sorted"), ()),
    **dict.fromkeys(("stable", "is_stable", "sorted", "aggregate_to_topk", "hermitian"), ()),
    "to": (),  # it chooses the result's type, which the rest of the program would have to suit
    # These change nothing that is computed.
    **dict.fromkeys(("precision", "device", "copy", "overwrite_input", "implementation"), ()),
}

# Its signature would give a call with an undefined result.
ONLY_BY_RECIPE = frozenset(
    {"jnp.searchsorted", "jnp.digitize", "jnp.interp", "lax.linalg.lu_pivots_to_permutation"}
)

_DOMAINS = {
    r".*\.a(rc)?cosh|lax\.zeta": "RC:large",
    r".*\.(log(2|10|1p|2p1|1mexp)?|r?sqrt|a(rc)?(sin|cos|tanh)(pi)?|(float_)?pow(er)?|erf_inv"
    r"|.*gamma.*|betainc|geomspace)": "RC:positive",
    r".*\.(imag|real|conj(ugate)?|angle|is(complex|real)|sort_complex)": "RC:complex",
    r".*\.one_hot": "RC:small",
    r".*\.(all|any|logical_\w+|packbits)": "RC:bool",
    r".*\.(not_equal|equal|isclose|eq|ne|isin|unique\w*|\w+1d|\w*nonzero|argwhere)": "RC:ties",
    r".*\.(is(nan|inf|finite|neginf|posinf)|is_finite|nan_to_num)": "RC:nan",
}

_LEFT_OUT = {
    "takes no array": r"arange|eye|jnp.identity|indices|tri|ones|zeros|full|iota|broadcasted_iota"
    r"|bartlett|blackman|hamming|hanning|kaiser|r?fftfreq|from(buffer|file|function|iter|string)"
    r"|\w+_indices|create_token|after_all|shape_as_value",
    "looks only at shapes or types": r"is(dtype|subdtype|scalar|complexobj|realobj)|can_cast|dtype"
    r"|promote_types|result_type|ndim|shape|size|iterable|broadcast_shapes|einsum_path"
    r"|\w+_shape_tuple|\w+_indices_from|padtype_to_pads|conv_dimension_numbers"
    r"|conv_general_permutations|get_scaled_dot_general_config",
    "prints, loads or saves": r"\w*printoptions|array_(repr|str)|load|savez?|from_dlpack|dce_sink"
    r"|infeed|outfeed",
    "its result is unspecified": r"empty(_like)?|rng_uniform|rng_bit_generator",
}


def domain(short_name: str) -> str:
    """The input to try first: one on which most of the function's results are numbers."""
    for pattern, form in _DOMAINS.items():
        if re.fullmatch(pattern, short_name):
            return form
    return INPUT_FORMS[0]


def why_left_out(short_name: str) -> Optional[str]:
    """Why a function is not among those that compute on arrays, if it is not."""
    for reason, pattern in _LEFT_OUT.items():
        if re.fullmatch(rf"(.*\.)?({pattern})", short_name):
            return reason
    return None
