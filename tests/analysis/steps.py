"""Strategies that draw steps which move pixels, from a given torchvision API."""

from hypothesis import strategies as st
from torchvision.transforms import InterpolationMode

from vistx import transforms as T

side = st.integers(4, 40)
size = side | st.tuples(side, side)


def spatial_steps(api, modes=("constant",), smooth=False):
    """With `smooth`, steps may blend neighbouring pixels."""
    blend = st.sampled_from([InterpolationMode.NEAREST, InterpolationMode.BILINEAR][: 1 + smooth])
    pads = {"padding_mode": st.sampled_from(modes)}
    fits = pads | {"position": st.sampled_from(["center", "top-left"])}
    padding = st.integers(0, 3) | st.tuples(*[st.integers(0, 3)] * 4)
    shift = {"translate": st.just((0.2, 0.3)), "scale": st.just((0.6, 1.3)), "shear": st.just(15)}
    return st.one_of(
        st.builds(api.Pad, padding, **pads),
        st.builds(api.Resize, size, blend),
        st.builds(api.Resize, side, blend, max_size=st.just(41)),
        st.builds(api.CenterCrop, size),
        st.builds(api.RandomCrop, size, st.none() | padding, st.just(True), **pads),
        st.builds(api.RandomResizedCrop, size, interpolation=blend),
        st.builds(api.RandomHorizontalFlip),
        st.builds(api.RandomVerticalFlip),
        *(st.builds(m.RandomAffine, st.just(50), interpolation=blend, **shift) for m in (api, T)),
        *(st.builds(m.RandomRotation, st.just(90), blend, st.booleans()) for m in (api, T)),
        st.builds(T.SmartResizePad, size, st.booleans(), interpolation=blend, **fits),
        st.builds(T.Letterbox, size, interpolation=blend, **fits),
        st.builds(T.ResizeToFit, size, interpolation=blend),
        st.builds(T.PadToSize, size, **fits),
        st.builds(T.PadToSquare, **fits),
        st.builds(T.PadToMultiple, st.integers(1, 16), **fits),
    )
