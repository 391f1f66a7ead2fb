"""Each rule against the one-image result, for outputs and gradients."""

import math
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from hypothesis import assume, currently_in_test_context, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import vistx
from tests.ragged.oracle import SIZES, Calls, check_exact, images_of
from vistx.ragged.packing import tiles
from vistx.ragged.rules import RULES, pointwise, windows

side = st.integers(5, 14)
sizes = st.one_of(  # where a side is the same for all, the table is laid out in another way
    st.lists(st.tuples(height, width), min_size=2, max_size=4)
    for height, width in [(side, side), (side, side), (st.just(6), side), (side, st.just(7))]
)
EVERY_LAYOUT = [[(9, 14), (13, 8), (6, 6)], [(6, 9), (6, 12)], [(8, 6), (12, 6)], [(6, 8), (8, 6)]]


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def check_batched(layer, sizes):
    model = Calls(between, nn.Conv2d(3, 4, 3, padding=1), layer)
    model.double().eval()
    images = images_of(sizes)
    try:
        [model(image[None]) for image in images]
    except RuntimeError:
        assert currently_in_test_context()
        assume(False)  # an image is too small for these settings
    assert check_exact(model, images) == []


def between(x, before, layer):
    """The last step would show a result whose rows are out of order."""
    result = layer(before(x))
    if torch.is_tensor(result) and result.ndim == 4 and result.is_floating_point():
        return result, F.pad(result, (1, 1, 1, 1))
    return result


@contextmanager
def tiled(sides):
    """Tiles of these sides, with spare ones and indices made on the device, as on a GPU."""
    with (
        mock.patch.object(windows, "choose_tile_sides", return_value=sides),
        mock.patch.multiple(
            tiles, _MAX_HOST_ENTRIES=0, _round_tile_count=lambda count, _: count + 2
        ),
    ):
        yield


@pytest.mark.parametrize("tile", [(1, 1), (1, 4), (4, 2)])
@given(sizes, pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 2), st.sampled_from([1, 2, 4]))
def test_convolution(tile, sizes, kernel, stride, padding, dilation, groups):
    with tiled(tile):
        check_batched(nn.Conv2d(4, 8, kernel, stride, padding, dilation, groups), sizes)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(sizes, pairs(1, 4), st.sampled_from(["same", "valid"]), pairs(1, 3))
def test_convolution_with_named_padding(sizes, kernel, padding, dilation):
    check_batched(nn.Conv2d(4, 2, kernel, 1, padding, dilation), sizes)


@pytest.mark.parametrize("tile", [(1, 1), (1, 4), (4, 2)])
@given(sizes, pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(0, 2), pairs(1, 2), st.integers(1, 2))
def test_transposed_convolution(tile, sizes, kernel, stride, padding, extra, dilation, groups):
    extra = [min(e, s - 1) for e, s in zip(extra, stride, strict=True)]
    layer = nn.ConvTranspose2d(4, 2, kernel, stride, padding, extra, groups, True, dilation)
    with tiled(tile):
        check_batched(layer, sizes)


@given(sizes)
def test_two_views_of_each_image(sizes):
    check_batched(Calls(lambda x: F.max_pool2d(torch.cat([x, -x]), 2).sum(0, keepdim=True)), sizes)


@given(sizes, pairs(1, 3), pairs(1, 2))
def test_transposed_convolution_to_few_channels(sizes, kernel, stride):
    check_batched(
        nn.Sequential(nn.Conv2d(4, 20, 1), nn.ConvTranspose2d(20, 1, kernel, stride)), sizes
    )


@settings(max_examples=100)
@given(sizes, pairs(1, 4), st.none() | pairs(1, 3), pairs(0, 2), pairs(1, 2), st.booleans())
def test_max_pooling(sizes, kernel, stride, padding, dilation, ceil_mode):
    padding = [min(p, k // 2) for p, k in zip(padding, kernel, strict=True)]
    check_batched(nn.MaxPool2d(kernel, stride, padding, dilation, ceil_mode=ceil_mode), sizes)


@settings(max_examples=100)
@given(
    sizes,
    pairs(1, 5),
    st.none() | pairs(1, 3),
    pairs(0, 2),
    st.booleans(),
    st.booleans(),
    st.none() | st.just(3),
)
def test_average_pooling(sizes, kernel, stride, padding, ceil_mode, count_padding, divisor):
    padding = [min(p, k // 2) for p, k in zip(padding, kernel, strict=True)]
    check_batched(nn.AvgPool2d(kernel, stride, padding, ceil_mode, count_padding, divisor), sizes)


@settings(max_examples=150)
@given(
    sizes,
    st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic", "area"]),
    st.one_of(
        st.fixed_dictionaries({"size": pairs(1, 30) | st.just("own")}),
        st.fixed_dictionaries(
            {
                "scale_factor": st.sampled_from([0.3, 0.5, 1.5, 2, 3, (0.75, 2.5)]),
                "recompute_scale_factor": st.sampled_from([None, True]),
            }
        ),
    ),
    st.sampled_from([{}, {"align_corners": True}, {"antialias": True}]),
)
def test_interpolation(sizes, mode, target, options):
    def resize(x):
        is_own = target.get("size") == "own"
        size = {"size": (x.shape[2] * 2 + 1, x.shape[3] - 2)} if is_own else target
        return F.interpolate(x, **size, mode=mode, **(options if mode.startswith("bi") else {}))

    check_batched(Calls(resize), sizes)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [44, 82, 282])
def test_nearest_takes_the_very_pixel_that_torch_takes(mode, dtype, width):
    """Where a position is a whole number, rounding decides."""
    model = Calls(lambda x: F.interpolate(x, (2, width), mode=mode)).eval()
    fallbacks = check_exact(model, images_of([(2, n) for n in range(1, 100)], dtype=dtype), 1e-6)
    assert not (fallbacks and (mode, dtype) == ("nearest", torch.float32))


@given(sizes, st.sampled_from([nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d]), pairs(0, 9))
def test_adaptive_pooling(sizes, kind, bins):
    check_batched(kind([count or None for count in bins]), sizes)


@given(
    sizes,
    st.sampled_from(["constant", "reflect", "replicate", "circular"]),
    st.tuples(*[st.integers(0, 4)] * 4),
)
def test_padding(sizes, mode, widths):
    check_batched(Calls(lambda x: F.pad(x, widths, mode)), sizes)


@given(sizes, *[st.slices(5).filter(lambda part: (part.step or 1) > 0 and range(5)[part])] * 2)
def test_slicing(sizes, rows, columns):
    assume(all(range(h)[rows] and range(w)[columns] for h, w in sizes))
    check_batched(Calls(lambda x: x[:, 1:, rows, columns]), sizes)


@given(sizes, st.permutations(range(4)), st.integers(0, 3), st.integers(0, 3))
def test_reshaping(sizes, order, start, end):
    def there_and_back(x):
        x = x.permute(order)
        flat = x.flatten(min(start, end), max(start, end))
        return flat, flat.reshape(x.shape[::-1]), flat.reshape(2, -1)

    check_batched(Calls(there_and_back), sizes)


@given(
    sizes,
    st.sampled_from([torch.sum, torch.mean, torch.amax, torch.var, torch.std, torch.logsumexp]),
    st.lists(st.integers(1, 3), min_size=1, unique=True),
    st.booleans(),
)
def test_reductions(sizes, reduce, dims, keepdim):
    check_batched(Calls(lambda x: reduce(x, dims, keepdim=keepdim)), sizes)


def test_a_mean_over_a_million_pixels_is_as_precise_as_torchs():
    images = [torch.full((1, *size), 0.7) for size in [(1000, 1100), (900, 800)]]
    check_exact(nn.AdaptiveAvgPool2d(1), images, tolerance=2e-5)


@settings(max_examples=25)
@given(sizes, st.sampled_from([nn.LSTM, nn.GRU, nn.RNN]), st.booleans(), st.booleans())
def test_recurrent_layers(sizes, kind, batch_first, bidirectional):
    layer = kind(4, 3, 2, batch_first=batch_first, bidirectional=bidirectional)
    order = (0, 2, 1) if batch_first else (2, 0, 1)
    check_batched(Calls(lambda x, rnn: rnn(x.mean(2).permute(order)), layer), sizes)


def trained(norm):
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return norm


def shuffle_channels(x):
    batch, channels, height, width = x.size()
    x = x.view(batch, 2, channels // 2, height, width).transpose(1, 2).contiguous()
    return x.view(batch, -1, height, width)


def by_hand_layer_norm(x, weight):
    centred = x - x.mean(1, keepdim=True)
    return centred / centred.pow(2).mean(1, keepdim=True).sqrt() * weight


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def attention(x):
    batch, channels, height, width = x.shape
    weights = (tokens(x) @ tokens(x).mT / math.sqrt(channels)).softmax(-1)
    return (weights @ tokens(x)).transpose(1, 2).reshape(batch, channels, height, width)


def transformer(x, positions, token, layer):
    x = tokens(x + F.interpolate(positions, x.shape[2:], mode="bicubic", antialias=True))
    return layer(torch.cat([token.expand(x.shape[0], -1, -1), x], dim=1))[:, 0]


def heads(x):
    return tokens(x).unflatten(2, (2, 2)).transpose(1, 2)


def masked_attention(x):
    is_seen = heads(x)[:, :, None, :, 0] > heads(x)[:, :, None, :, 0].mean()
    return F.scaled_dot_product_attention(*[heads(x)] * 3, is_seen)


def windowed_attention(x):
    x = F.pad(x, (0, -x.shape[3] % 3, 0, -x.shape[2] % 3)).roll((1, -1), (2, 3))
    windows = x.unflatten(2, (-1, 3)).unflatten(4, (-1, 3)).permute(0, 2, 4, 3, 5, 1)
    return F.scaled_dot_product_attention(*[windows.reshape(-1, 1, 9, 4)] * 3).sum(0)


def same_padding(x):
    extra = [max((math.ceil(side / 2) - 1) * 2 + 3 - side, 0) for side in x.shape[-2:]]
    return F.avg_pool2d(F.pad(x, (0, extra[1], 0, extra[0])), 3, 2)


def write_to_slice(x):
    x[:, 0] = 1
    x[:, 1:] *= 2
    return x


def coordinates(x):
    axes = (torch.arange(side, dtype=x.dtype) / side for side in x.shape[2:])
    return torch.cat([x, torch.stack(torch.meshgrid(*axes, indexing="ij"))[None]], 1)


def encoder():
    return nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)


LAYERS = {
    "transformer": lambda: Calls(transformer, (1, 4, 7, 7), (1, 1, 4), encoder()),
    "learnt positions": lambda: Calls(
        lambda x, p: tokens(x) + p[:, : tokens(x).size(1)], (1, 200, 4)
    ),
    "attention with weights": lambda: Calls(
        lambda x, f: f(*[tokens(x).transpose(0, 1)] * 3), nn.MultiheadAttention(4, 2)
    ),
    "attention pooling": lambda: Calls(
        lambda x, q, f: f(q, tokens(x), tokens(x), need_weights=False)[0],
        (1, 2, 4),
        nn.MultiheadAttention(4, 2, batch_first=True),
    ),
    "embedding": lambda: Calls(lambda x, f: f(x.mean((2, 3)).argmax(1)), nn.Embedding(4, 2)),
    "reflecting convolution": lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"),
    "wide convolution": lambda: nn.Sequential(nn.Conv2d(4, 128, 1), nn.Conv2d(128, 2, 3, 1, 1)),
    "MaxPool1d": lambda: Calls(lambda x, f: f(x.mean(2)), nn.MaxPool1d(3, 2, 1)),
    "AvgPool3d": lambda: Calls(lambda x, f: f(x[:, None]), nn.AvgPool3d(3, 2, 1, True, False)),
    "PixelUnshuffle": lambda: nn.Sequential(nn.Upsample(scale_factor=2), nn.PixelUnshuffle(2)),
    "global average": lambda: nn.AdaptiveAvgPool2d(1),
    "global maximum": lambda: nn.AdaptiveMaxPool2d((1, 1)),
    "BatchNorm": lambda: trained(nn.BatchNorm2d(4)),
    "BatchNorm without statistics": lambda: trained(nn.BatchNorm2d(4, track_running_stats=False)),
    "bare BatchNorm": lambda: nn.BatchNorm2d(4, affine=False, track_running_stats=False),
    "GroupNorm": lambda: trained(nn.GroupNorm(2, 4)),
    "InstanceNorm": lambda: trained(nn.InstanceNorm2d(4, affine=True)),
    "tracking InstanceNorm": lambda: trained(nn.InstanceNorm2d(4, track_running_stats=True)),
    "LayerNorm": lambda: Calls(lambda x, n: n(x.permute(0, 2, 3, 1)), trained(nn.LayerNorm(4))),
    "RMSNorm": lambda: Calls(lambda x, n: n(x.transpose(1, 3)), trained(nn.RMSNorm(4))),
    "LayerNorm by hand": lambda: Calls(by_hand_layer_norm, (4, 1, 1)),
    "LocalResponseNorm": lambda: nn.LocalResponseNorm(3, alpha=1),
    "Linear": lambda: Calls(lambda x, f: f(x.permute(0, 2, 3, 1)), nn.Linear(4, 2)),
    "head": lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)),
    "Conv1d over columns": lambda: Calls(lambda x, f: f(x.mean(2)), nn.Conv1d(4, 2, 3, 2, 1)),
    "Conv3d": lambda: Calls(lambda x, f: f(x.unsqueeze(1)), nn.Conv3d(1, 2, 3, padding=1)),
    "GeM": lambda: Calls(lambda x, p: x.clamp(min=1e-3).pow(p.exp()).mean((-2, -1)), (1,)),
    "PReLU": lambda: nn.PReLU(4),
    "PixelShuffle": lambda: nn.PixelShuffle(2),
    "Upsample": lambda: nn.Upsample(scale_factor=2),
    "ZeroPad": lambda: nn.ZeroPad2d((1, 2, 0, 3)),
    "ConstantPad": lambda: nn.ConstantPad2d(2, 0.5),
    "Softmax": lambda: nn.Softmax(1),
    "GLU": lambda: nn.GLU(1),
}


def losses(x):
    classes, weights = x.flip(3).argmax(1), torch.arange(1, 5, dtype=x.dtype)
    return [
        F.cross_entropy(x, classes, weights, ignore_index=2, label_smoothing=0.1),
        F.cross_entropy(x.mean((2, 3)), classes[:, 0, 0]),
        F.nll_loss(x, classes, reduction="none"),
        F.mse_loss(x, x.flip(2)),
        F.binary_cross_entropy_with_logits(x, x.flip(2).sigmoid(), reduction="sum"),
    ]


FUNCTIONS = {
    "losses": losses,
    "attention": attention,
    "attention by einsum": lambda x: torch.einsum("bchw,bcj->bhwj", x, x.flatten(2)).softmax(-1),
    "causal attention": lambda x: F.scaled_dot_product_attention(*[heads(x)] * 3, is_causal=True),
    "masked attention": masked_attention,
    "windowed attention": windowed_attention,
    "Gram matrix": lambda x: torch.bmm(x.flatten(2), tokens(x)),
    "same padding": same_padding,
    "write to a slice": write_to_slice,
    "coordinates": coordinates,
    "norms": lambda x: (x.norm(p=2, dim=(2, 3)), torch.norm(x), torch.linalg.norm(x, 1, dim=1)),
    "stack in front, then sum": lambda x: torch.stack([x, x.relu()]).sum(0),
    "pool by its own size": lambda x: F.avg_pool2d(x, x.size()[2:]) + F.max_pool2d(x, x.shape[2:]),
    "resize a pooled map": lambda x: F.interpolate(
        x.mean((2, 3), True), x.shape[2:], mode="bilinear"
    ),
    "flip": lambda x: x + x.flip(-1) + x.flip(1, 2),
    "flip as a batch": lambda x: torch.cat([x, x.flip(-1)]).mean(0, keepdim=True),
    "crop": lambda x: x[..., : x.shape[2] // 2, 1:-1] + x.sum(),
    "last row": lambda x: (x[:, :, -1], x[0, :, x.shape[2] // 2, 1], x.narrow(3, 1, 2)),
    "channels by list": lambda x: x[:, [2, 1, 0]],
    "join side by side": lambda x: torch.cat([x, x.flip(3)], dim=3),
    "split again": lambda x: torch.cat([x, -x], 2).split([x.shape[2], x.shape[2]], 2),
    "transposed twice": lambda x: x + x.mT.contiguous().relu().mT,
    "two orders of rows": lambda x: x.mT + x.mT.flatten(2).view(x.mT.shape),
    "convolution of a transpose": lambda x: F.max_pool2d(x.mT, (3, 2), 1, (1, 0)),
    "softmax over width": lambda x: x.softmax(-1) + x.log_softmax(2) + x.cumsum(3),
    "everything": lambda x: (x - x.mean()) / x.std(True) + x.max(),
    "divide by the area": lambda x: x.sum((2, 3)) / (x.shape[2] * x.shape[3]),
    "a value": lambda x: x / x.detach().abs().max().item(),
    "layer norm of all": lambda x: F.layer_norm(x, x.shape[1:]),
    "instance norm as batch norm": lambda x: F.batch_norm(
        x.reshape(1, x.shape[0] * 4, *x.shape[2:]), None, None, training=True
    ),
    "activation in place on a crop": lambda x: F.relu(x[..., 1:-1, 1:-1], inplace=True),
    "repeated": lambda x: x.mean(2, True).repeat(1, 2, x.shape[2], 1),
    "best classes": lambda x: x.mean((2, 3)).topk(2).values,
    "spatial mean": lambda x: x.mean((2, 3)),
    "mean of rows": lambda x: torch.mean(x, dim=-2, keepdim=True),
    "spatial sum": lambda x: x.sum(dim=[2, 3], keepdim=True),
    "mean of all but the batch": lambda x: x.mean((1, 2, 3)),
    "spatial maximum": lambda x: x.amax((2, 3)),
    "minimum of columns": lambda x: tuple(x.min(dim=3)),
    "maximum of channels": lambda x: x.max(1, keepdim=True).values,
    "spatial attention": lambda x: x.amax(1, keepdim=True) * x.mean((2, 3), keepdim=True),
    "division by keyword": lambda x: torch.div(x, other=F.max_pool2d(x.exp(), 3, 1, 1)),
    "variance with keepdims": lambda x: x.var(1, keepdims=True),
    "spread of channels": lambda x: x / x.std(1, keepdim=True),
    "unit length": lambda x: F.normalize(x),
    "squeeze and excite": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "expanded": lambda x: x.mean((2, 3), keepdim=True).expand_as(x),
    "rows times columns": lambda x: x.mean(2, keepdim=True) * x.mean(3, keepdim=True),
    "concatenation": lambda x: torch.cat([x, x.relu(), x[:, :1]], dim=1),
    "stack": lambda x: torch.stack([x, -x], 2).sum(2),
    "halves": lambda x: torch.mul(*x.chunk(2, 1)),
    "every other pixel": lambda x: x[..., 1::2, ::2],
    "one channel": lambda x: x[:, 0][:, None],
    "squeezed": lambda x: x[:, :1].squeeze(1),
    "shuffled channels": shuffle_channels,
    "logarithm": lambda x: F.pad(x.abs(), (0, 0)).log(),
    "division": lambda x: 1 / x + x / x.abs() - x / 2,
    "selection": lambda x: torch.where(x > 0, x, x * x).masked_fill(x < -1, 3),
    "cast": lambda x: (x > 0).type_as(x).to(torch.float64) * x,
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    for sizes in [*EVERY_LAYOUT, [(6, 6)] * 2]:
        check_batched(LAYERS[name](), sizes)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    for sizes in [*EVERY_LAYOUT, [(6, 6)] * 2]:
        check_batched(Calls(FUNCTIONS[name]), sizes)


def accepts(func, count):
    try:
        operands = [torch.rand(2, 2, 2, 2, requires_grad=True) * 1 for _ in range(count)]
        outputs = [func(*(x.clone() for x in operands)) for _ in range(2)]
        torch.autograd.grad((outputs[0] * operands[0]).sum(), operands, allow_unused=True)
        return outputs[0].shape == operands[0].shape and torch.equal(*outputs)
    except (TypeError, RuntimeError, AttributeError):
        return False


ELEMENTWISE = [
    pytest.param(func, count, id=f"{func.__qualname__}-{count}")
    for func, rule in RULES.items()
    if rule.function in (pointwise.elementwise, pointwise.arithmetic)
    and not any(word in func.__name__ for word in ("dropout", "bernoulli"))
    for count in (1, 2)
    if accepts(func, count)
]


@pytest.mark.parametrize(("func", "count"), ELEMENTWISE)
def test_every_elementwise_function(func, count):
    def run(x, scale):
        x = (x * scale).sigmoid()
        return func(*[x * 1, x.mean(2, keepdim=True)][:count]).double()

    assert check_exact(Calls(run, (3, 1, 1)).eval(), images_of(EVERY_LAYOUT[0])) == []


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.narrow(2, 11, 1), "start out of range"),
        (lambda x: x.narrow(2, -11, 1), "start out of range"),
        (lambda x: x.narrow(2, 0, -1), "must be non-negative"),
        (lambda x: x.select(6, 0), "Dimension out of range"),
        (lambda x: F.conv2d(x, x.new_ones(2, 3, 3, 3), None, 2, "same"), "strided convolutions"),
    ],
)
def test_a_call_that_torch_refuses_is_refused(function, message):
    with pytest.raises(vistx.VistxError, match=message):
        vistx.exact(Calls(function).eval())(images_of(SIZES))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, _: F.pad(x, (1, 1), value=x.shape[2]), "its value differs between the images"),
        (lambda x, _: F.pad(x, ()), "it pads nothing"),
        (lambda x, _: torch.complex(x, x).var(), "its values are not floats"),
        (lambda x, layer: layer(*[x[0].flatten(1).T] * 3)[0], "its input has no batch dimension"),
    ],
)
def test_a_fallback_gives_the_reason_that_applies(function, reason):
    wrapper = vistx.exact(Calls(function, nn.MultiheadAttention(3, 1)).double().eval())
    wrapper(images_of(SIZES))
    assert wrapper.fallbacks[-1].reason == reason
