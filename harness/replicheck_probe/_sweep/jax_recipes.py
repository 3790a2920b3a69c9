"""Calls that a signature does not suggest, and the edge values of their arguments.

A recipe is `EXPRESSION | INPUTS`. The inputs are named x, y, z, w and v, and default to one matrix.
A collective uses the axis "i", which has DEVICES members. No recipe has an unspecified result, such
as two writes to one place.
"""

from itertools import product
from typing import Dict, List

_STARTS = (":first", ":middle", ":last", ":past", ":negative")
_PADS = ("SAME", "VALID", "((3, 1), (0, 2))", "((5, 6), (4, 0))", "((-1, 2), (1, -2))")
_PADDINGS = [pad if pad[0] == "(" else f'"{pad}"' for pad in _PADS]
_SLICES = ("1:", ":-1", "3:5", "::2", "1::3", "::-1", "-2::-3", ":1", "5:5")
_UPDATES = ("set", "add", "subtract", "multiply", "divide", "power", "min", "max")
_IMAGE, _KERNEL = "x[None, None]", "y[None, None]"
_ROWS = "lax.ScatterDimensionNumbers((1,), (0,), (0,))"
_WINDOWS = "lax.ScatterDimensionNumbers((1, 2), (), (0,))"


def _each(template: str, *choices: object) -> List[str]:
    """The template, filled in with every combination of the choices."""
    return [template.format(*values) for values in product(*choices)]  # type: ignore[call-overload]


def _scatters(name: str, indices: str) -> List[str]:
    modes = ('"clip"', '"fill"') if indices == "4:wild" and name == "scatter_add" else ('"fill"',)
    return _each(f"lax.{name}(x, y[:, None], z, {_ROWS}, mode={{}}) | RC {indices} 4C", modes)


RECIPES: Dict[str, List[str]] = {
    # Slices and updates
    "lax.slice": _each("lax.slice(x, ({}, 1), (len(x), x.shape[1] - 2), ({}, 2))", (0, 3), (1, 3)),
    "lax.slice_in_dim": _each("lax.slice_in_dim(x, {}, None, {})", (1, -3), (1, 2)),
    "lax.index_in_dim": _each("lax.index_in_dim(x, {}, keepdims={})", (0, -1), (True, False)),
    "lax.dynamic_slice": _each("lax.dynamic_slice(x, (y, 1), ({}, 4)) | RC {}", (1, 4), _STARTS),
    "lax.dynamic_slice_in_dim": _each("lax.dynamic_slice_in_dim(x, y, 4) | RC {}", _STARTS),
    "lax.dynamic_index_in_dim": _each("lax.dynamic_index_in_dim(x, y) | RC {}", _STARTS[1:4]),
    "lax.dynamic_update_slice": _each(
        "lax.dynamic_update_slice(x, y, (z, 0)) | RC {} {}", ("1C", "44"), _STARTS
    ),
    "lax.dynamic_update_slice_in_dim": _each(
        "lax.dynamic_update_slice_in_dim(x, y, {}, 0) | RC {}", (0, 3, 6), ("1C", "4C")
    ),
    "lax.dynamic_update_index_in_dim": _each(
        "lax.dynamic_update_index_in_dim(x, y, z, 0) | RC C {}", _STARTS[1:4]
    ),
    "lax.pad": _each(
        "lax.pad(x, jnp.ones((), x.dtype), [({}, {}, {}), (1, 0, 0)])",
        (-3, -1, 0, 5),
        (-2, 3),
        (0, 2),
    ),
    "jnp.pad": _each(
        'jnp.pad(x, ({}, (0, 2)), mode="{}")',
        ("(3, 1)", "(9, 11)"),
        ("constant", "edge", "wrap", "reflect", "symmetric"),
    ),
    "jnp.roll": _each("jnp.roll(x, {}, {})", (1, -3, 11), (0, 1))
    + _each("jnp.roll(x, y, 0) | RC {}", _STARTS[1:]),
    "jnp.concatenate": _each("jnp.concatenate([x, y], 0) | RC {}", ("1C", "3C", "4C"))
    + ["jnp.concatenate([x[3:], y, x[:3]]) | RC 2C", "jnp.concatenate([x[:0], x, x[::-1]])"],
    "lax.split": ["lax.split(x, (3, len(x) - 3))"],
    "jnp.split": ["jnp.split(x, 2)"],
    "jnp.delete": _each("jnp.delete(x, {}, 0)", ("3", "slice(1, 6, 2)")),
    "jnp.insert": _each("jnp.insert(x, {}, y, 0) | RC C", ("0", "3", "-1")),
    "jnp.repeat": ["jnp.repeat(x, y, 0, total_repeat_length=10) | RC R:small"],
    "jnp.fill_diagonal": ["jnp.fill_diagonal(x, y, inplace=False) | RC R"],
    # Shapes
    "jnp.reshape": _each(
        "jnp.reshape(x, {})", ("-1", "x.shape[::-1]", "(2, -1)", "(-1, 2)", "(3, -1)", "(2, -1, 3)")
    )
    + ['jnp.reshape(x, (-1, 6), order="F")'],
    "lax.reshape": ["lax.reshape(x, x.shape[::-1], (1, 0))"],
    "lax.squeeze": ["lax.squeeze(x, (1,)) | R1C"],
    "lax.broadcast": ["lax.broadcast(x, (4,))"],
    "lax.broadcast_in_dim": ["lax.broadcast_in_dim(x, (len(x), 4, x.shape[1]), (0, 2))"],
    "jnp.broadcast_to": ["jnp.broadcast_to(x, (4,) + x.shape)"],
    "jnp.permute_dims": ["jnp.permute_dims(x, (2, 0, 1)) | RC4"],
    "lax.bitcast_convert_type": _each("lax.bitcast_convert_type(x, jnp.{}) | RC:int", ("uint8",))
    + ["lax.bitcast_convert_type(x, jnp.int32) | R4:bytes"],
    # Gathers and scatters
    "jnp.take": _each(
        'jnp.take(x, y, {}, mode="{}") | RC 4:wild', (0, 1, None), ("fill", "clip", "wrap")
    ),
    "jnp.take_along_axis": _each(
        'jnp.take_along_axis(x, y, {}, mode="{}") | RC RC:wild', (0, 1), ("fill", "clip")
    ),
    "lax.gather": _each(
        "lax.gather(x, y[:, None], lax.GatherDimensionNumbers((1, 2), (), (0,)), ({}, 4), "
        'mode="{}") | RC 4:wild',
        (1, 3),
        ("fill", "clip"),
    ),
    "lax.index_take": ["lax.index_take(x, (y,), (0,)) | RC 4:int"],
    "lax.scatter": _scatters("scatter", "4:distinct"),
    "lax.scatter_add": _scatters("scatter_add", "4:wild")
    + _each(
        f'lax.scatter_add(x, y[:, None], z, {_WINDOWS}, mode="{{}}") | RC 4:wild 43C',
        ("fill", "clip"),
    ),
    **{
        f"lax.scatter_{name}": _scatters(f"scatter_{name}", "4:wild")
        for name in ("sub", "mul", "min", "max")
    },
    "lax.scatter_apply": [
        f"lax.scatter_apply(x, y[:, None], jnp.sin, {_ROWS}, update_shape=(4, x.shape[1]))"
        " | RC 4:distinct"
    ],
    "jnp.put": ["jnp.put(x, y, z, inplace=False) | RC 4:distinct 4"],
    "jnp.place": ["jnp.place(x, y, z, inplace=False) | RC RC:bool R"],
    "jnp.put_along_axis": ["jnp.put_along_axis(x, y, z, 0, inplace=False) | RC 1C:int 1C"],
    "jnp.choose": ['jnp.choose(z, [x, y], mode="wrap") | RC RC RC:small'],
    "jnp.compress": ["jnp.compress(y, x, 0, size=6) | RC R:bool"],
    "jnp.unravel_index": ["jnp.unravel_index(x, (2, 3)) | R:wild"],
    "jnp.ravel_multi_index": ['jnp.ravel_multi_index((x, y), (3, 4), mode="wrap") | R:int R:int'],
    "jnp.searchsorted": _each(
        'jnp.searchsorted(x, y, side="{}", method="{}") | R:sorted RC',
        ("left", "right"),
        ("scan", "sort", "compare_all"),
    ),
    "jnp.digitize": ["jnp.digitize(x, y) | RC R:sorted"],
    "jnp.interp": ["jnp.interp(x, y, z) | RC R:sorted R"],
    "jnp.unpackbits": _each("jnp.unpackbits(x, {}) | RC:bytes", (0, None)),
    # Choices
    "jnp.where": ["jnp.where(z, x, y) | RC C RC:bool"],
    "jnp.select": ["jnp.select([x > 1, y > 0], [x, y]) | RC RC"],
    "jnp.piecewise": ["jnp.piecewise(x, [x < 0], [jnp.sin, jnp.cos])"],
    "jnp.clip": ["jnp.clip(x, y, 1) | RC C"],
    "lax.select": ["lax.select(z, x, y) | RC RC RC:bool"],
    "lax.select_n": ["lax.select_n(z, x, y, -x) | RC RC RC:small"],
    # Windows and convolutions, whose spatial axes are the ones that are split
    "lax.reduce_window": _each(
        "lax.reduce_window(x, {}, (3, 2), {}, {})",
        ("0.0, lax.add", "-np.inf, lax.max"),
        ("(1, 1)", "(3, 2)"),
        _PADDINGS,
    )
    + _each(
        "lax.reduce_window(x, 0.0, lax.add, (2, 3), (2, 1), {}, {})",
        _PADDINGS[1:4],
        ("(2, 1), (1, 1)", "(1, 1), (3, 2)", "(3, 2), (2, 2)"),
    )
    + ['lax.reduce_window(x, np.inf, lax.min, (len(x) - 1, 1), (1, 1), "SAME")'],
    "lax.conv": _each(
        f"lax.conv({_IMAGE}, {_KERNEL}, {{}}, {{}}) | RC {{}}",
        ("(1, 1)", "(2, 3)"),
        _PADDINGS[:2],
        ("32", "44"),
    ),
    "lax.conv_general_dilated": _each(
        f"lax.conv_general_dilated({_IMAGE}, {_KERNEL}, {{}}, {{}}, {{}}) | RC 32",
        ("(1, 1)", "(3, 2)"),
        _PADDINGS[2:],
        ("(1, 1), (1, 1)", "(2, 3), (1, 1)", "(1, 1), (3, 2)"),
    )
    + _each(
        'lax.conv_general_dilated(x, y, (1,), "SAME", {}) | {}',
        ("feature_group_count=2", "batch_group_count=2"),
        ("R4C 423", "R4C 443"),
    )
    + ['lax.conv_general_dilated(x, y, (1,), "SAME", feature_group_count=4) | R4C 813'],
    "lax.conv_with_general_padding": [
        f"lax.conv_with_general_padding({_IMAGE}, {_KERNEL}, (1, 1), {_PADDINGS[2]}, None, None)"
        " | RC 32"
    ],
    "lax.conv_transpose": _each(
        "lax.conv_transpose(x[None, :, :, None], y[:, :, None, None], {}, {}) | RC 32",
        ("(1, 1)", "(2, 3)"),
        _PADDINGS[:2],
    ),
    "lax.conv_general_dilated_patches": [
        f'lax.conv_general_dilated_patches({_IMAGE}, (3, 2), (2, 1), "SAME")'
    ],
    "lax.conv_general_dilated_local": [
        'lax.conv_general_dilated_local(x[:, None], y[None], (1,), "SAME", (3,)) | RC 3C'
    ],
    "jnp.convolve": _each('jnp.convolve(x, y, "{}") | C 4', ("full", "same", "valid")),
    "lax.fft": _each('lax.fft(x, "{}", x.shape[-1:]) | RC:complex', ("fft", "ifft")),
    # Products
    "lax.dot": ["lax.dot(x, y) | RC CR"],
    "jnp.matmul": _each("jnp.matmul(x, y) | {}", ("RC CR", "4RC C4", "RC C")),
    "lax.batch_matmul": ["lax.batch_matmul(x, y) | R4C RC4"],
    "lax.dot_general": _each(
        "lax.dot_general(x, y, {}) | RC4 RC4",
        (
            "(((0,), (0,)), ((), ()))",
            "(((1,), (1,)), ((0,), (0,)))",
            "(((0, 2), (0, 2)), ((), ()))",
        ),
    ),
    "jnp.einsum": _each(
        'jnp.einsum("{}", x, y) | RR RR', ("ij,jk", "ij,ij->i", "ij,kl->ikjl", "ii,ij->j", "ij,ji")
    ),
    "lax.ragged_dot": ["lax.ragged_dot(x, y, z) | RC 4C4 4:small"],
    "lax.ragged_dot_general": [
        "lax.ragged_dot_general(x, y, z, lax.RaggedDotDimensionNumbers("
        "(((0,), (0,)), ((), ())), [0], [])) | RC R4 4:small"
    ],
    "jnp.matvec": ["jnp.matvec(x, y) | RC C"],
    "jnp.vecmat": ["jnp.vecmat(y, x) | RC R"],
    "jax.nn.dot_product_attention": _each(
        "jax.nn.dot_product_attention(x, y, z, {}) | RC24 RC24 RC24",
        ("is_causal=True", "local_window_size=(2, 1)"),
    ),
    "jax.nn.scaled_dot_general": [
        "jax.nn.scaled_dot_general(x, y, (((2,), (2,)), ((0,), (0,)))) | R4C R4C"
    ],
    # Reductions and scans
    "lax.reduce": _each(
        "lax.reduce(x, {}, (0,))", ("1.5, lax.max", "0.0, lambda a, b: jnp.sqrt(a * a + b * b)")
    ),
    "lax.associative_scan": _each(
        "lax.associative_scan(jnp.{}, x, reverse={})", ("add", "maximum"), (False, True)
    ),
    "lax.sort": ["lax.sort((x, y), 0, num_keys=2) | RC:ties RC"],
    "lax.sort_key_val": ["lax.sort_key_val(x, y, 0) | RC:ties RC"],
    "lax.top_k": _each("lax.top_k(x, {}) | {}", (1, 5), ("RC", "C", "RC:ties")),
    **{
        f"jnp.{name}": _each(f'jnp.{name}(x, jnp.array({q}), 0, method="{{}}")', methods)
        for name, q, methods in (
            ("quantile", [0.1, 0.7], ("linear", "lower", "higher", "midpoint", "nearest")),
            ("nanquantile", 0.3, ("linear",)),
            ("percentile", 30.0, ("linear",)),
            ("nanpercentile", 30.0, ("linear",)),
        )
    },
    "jnp.apply_along_axis": ["jnp.apply_along_axis(jnp.cumsum, 0, x)"],
    "jnp.apply_over_axes": ["jnp.apply_over_axes(jnp.sum, x, (0,))"],
    "jnp.vectorize": ['jnp.vectorize(jnp.flip, signature="(n)->(n)")(x)'],
    "jnp.frompyfunc": ["jnp.frompyfunc(lambda a, b: a + b, 2, 1).accumulate(x)"],
    # Control flow
    "lax.scan": _each(
        "lax.scan(lambda carry, row: (carry / 2 + row, carry), x[0], x, {})",
        ("reverse=False", "reverse=True", "unroll=3"),
    ),
    "lax.map": _each("lax.map(jnp.sin, x{})", ("", ", batch_size=3", ", batch_size=4")),
    "lax.fori_loop": ["lax.fori_loop(0, len(x), lambda i, a: a.at[i].add(a[i - 1]), x)"],
    "lax.while_loop": ["lax.while_loop(lambda a: abs(a).max() < 20, lambda a: a * 3 + 1, x)"],
    "lax.cond": ["lax.cond(x[-1].sum() > 0, jnp.flip, jnp.sin, x)"],
    "lax.switch": _each("lax.switch(y, [jnp.flip, jnp.sin, jnp.sort], x) | RC {}", _STARTS[::3]),
    "lax.platform_dependent": ["lax.platform_dependent(x, default=jnp.flip)"],
    "lax.composite": ['lax.composite(lambda a: a[::-1], "sweep.flip")(x)'],
    "lax.custom_linear_solve": [
        "lax.custom_linear_solve(lambda b: x @ b, y, lambda _, b: jnp.linalg.solve(x, b), "
        "symmetric=True) | RR:definite R"
    ],
    "lax.custom_root": [
        "lax.custom_root(lambda a: a * a - x, x, lambda f, a: jnp.sqrt(a), "
        "lambda g, b: b / g(jnp.ones_like(b))) | RC:positive"
    ],
    # Collectives
    "lax.psum": ['lax.psum(x, "i") * x'],
    "lax.all_gather": _each('lax.all_gather(x, "i", axis={}, tiled={})', (0, 1), (False, True)),
    "lax.psum_scatter": _each('lax.psum_scatter(x, "i", scatter_dimension={}, tiled=True)', (0, 1)),
    "lax.all_to_all": _each('lax.all_to_all(x, "i", {}, {}, tiled=True)', (0, 1), (0, 1)),
    "lax.ppermute": ['lax.ppermute(x, "i", [(i, (i + 1) % DEVICES) for i in range(DEVICES)])'],
    "lax.pshuffle": ['lax.pshuffle(x, "i", [(i + 1) % DEVICES for i in range(DEVICES)])'],
    "lax.pswapaxes": ['lax.pswapaxes(x[:DEVICES], "i", 0)'],
    "lax.axis_index": ['x * lax.axis_index("i")'],
    "lax.axis_size": ['x * lax.axis_size("i")'],
    # Arguments that must be static, or have unlike shapes
    "lax.integer_pow": _each("lax.integer_pow(x, {})", (3, -2)),
    "lax.mulhi": ["lax.mulhi(x << 27, y << 20) | RC:int RC:int"],
    "lax.reduce_precision": ["lax.reduce_precision(x, 5, 6)"],
    "jnp.ldexp": ["jnp.ldexp(x, y) | RC RC:small"],
    "lax.polygamma": ["lax.polygamma(jnp.ones_like(x), x) | RC:positive"],
    "lax.polynomial": ["lax.polynomial(x, [1.0, 0.5, 0.25])"],
    "jnp.roots": ["jnp.sort_complex(jnp.roots(x, strip_zeros=False)) | R"],
    "jnp.linalg.tensorinv": ["jnp.linalg.tensorinv(x, 1) | RR:definite"],
    "jnp.linalg.tensorsolve": ["jnp.linalg.tensorsolve(x, y) | RR:definite R"],
    "lax.linalg.cholesky_update": ["lax.linalg.cholesky_update(jnp.triu(x), y) | RR:definite R"],
    "lax.linalg.householder_product": ["lax.linalg.householder_product(x, y) | RR R"],
    "lax.linalg.ormqr": ["lax.linalg.ormqr(x, y, z) | RR R RR"],
    "lax.linalg.lu_pivots_to_permutation": [
        "lax.linalg.lu_pivots_to_permutation(x, len(x)) | R4:small"
    ],
    "lax.linalg.tridiagonal_solve": [
        "lax.linalg.tridiagonal_solve(x.at[0].set(0), y + 4, z.at[-1].set(0), w) | R R R RC"
    ],
}

# Indexing is no function of a module, but is what programs use most.
METHODS: Dict[str, List[str]] = {
    "jax.Array.__getitem__": _each("x[{}]", _SLICES)
    + _each("x[y] | RC {}", (":last", ":negative", "4:int", "R2:int"))
    + ["x[y, z] | RC R:int R:int", "x[:, y] | RC R:int", "x[1:, y[:, None], z] | 4RC R:int 4:int"],
    "jax.Array.at.get": _each('x.at[y].get(mode="{}", fill_value=2) | RC R:wild', ("fill", "clip")),
    "jax.Array.at.apply": ["x.at[y].apply(jnp.sin) | RC 4:distinct"],
    **{
        f"jax.Array.at.{name}": [f"x.at[y].{name}(z) | RC:positive 4:distinct 4C:large"]
        + _each(f"x.at[{{0}}].{name}(y[{{0}}]) | RC:positive RC:large", _SLICES[:1])
        for name in _UPDATES
    },
}
METHODS["jax.Array.at.set"] += _each("x.at[{0}].set(y[{0}]) | RC RC", _SLICES[1:7]) + _each(
    "x.at[{0}:].set(y[:-{0}]) | RC RC", (1, 3)
)
METHODS["jax.Array.at.add"] += _each(
    "x.at[{}].add(z) | RC R:wild {}", ("y", "y, y", ":, y"), ("RC", "R", "RR")
)
