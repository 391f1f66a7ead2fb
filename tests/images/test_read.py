import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
import pytest
import torch
from torchvision.datasets import ImageFolder

from tests.helpers import assert_same, picture, pixels, write_images
from vistx import VistxError, limits, load_images, read_clip, read_image, read_tensor
from vistx.data.items import Items
from vistx.data.scans import HeaderScan
from vistx.images import files
from vistx.images.depth import find_misfit_range

FORMATS = Path(__file__).parents[3] / "shared" / "data" / "formats"


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[0x0112] = orientation
    return tags


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def raw_png(width, height, bits, color_type, rows, before=b"", after=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, color_type, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + before + body + after + chunk(b"IEND", b"")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(tmp_path, suffix, orientation):
    path = tmp_path / f"a.{suffix}"
    picture(6, 10).save(path, exif=exif(orientation))
    expected = PIL.ImageOps.exif_transpose(PIL.Image.open(path)).convert("RGB")
    assert expected.size == ((6, 10) if orientation > 4 else (10, 6))
    assert load_images(tmp_path).sizes == [expected.size[::-1]]
    assert_same(read_image(path), expected)
    assert_same(PIL.ImageOps.exif_transpose(read_image(path)), expected)
    assert_same(read_tensor(path), expected)
    np.testing.assert_array_equal(read_clip(path)[0], expected)


def test_png_sizes_need_no_decoding_even_with_exif_after_the_pixels(tmp_path, monkeypatch):
    late = chunk(b"eXIf", exif(6).tobytes()[6:])
    (tmp_path / "late.png").write_bytes(raw_png(3, 1, 8, 0, [b"abc"], after=late))
    picture(2, 5).save(tmp_path / "plain.png")
    with monkeypatch.context() as patch:
        patch.delattr(PIL.ImageFile.ImageFile, "load_prepare")
        images = load_images(tmp_path)
    assert images.sizes == [(3, 1), (2, 5)] == [image.size[::-1] for image in images]


def test_damaged_exif_does_not_lose_the_picture(tmp_path):
    picture(4, 6).save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    assert_same(load_images(tmp_path)[0], picture(4, 6))


@pytest.mark.parametrize(
    ("suffix", "order"), [("png", "<"), ("tif", "<"), ("tif", ">"), ("pgm", "<")]
)
def test_16_bit_files(tmp_path, suffix, order):
    path = tmp_path / f"a.{suffix}"
    values = np.array([[0, 257, 4095, 65535]], f"{order}u2")
    PIL.Image.fromarray(values).save(path)
    assert pixels(read_image(path, "L")).tolist() == [[[0, 1, 16, 255]]]
    assert pixels(read_image(path, "L", (0, 4095))).tolist() == [[[0, 16, 255, 255]]]
    assert read_tensor(path).tolist() == [values.tolist()]
    assert read_tensor(path).dtype == (torch.int32 if suffix == "pgm" else torch.uint16)


def test_float_files(tmp_path):
    values = np.array([[-1, 0.2, 1, 7, np.nan, np.inf]], "f4")
    PIL.Image.fromarray(values).save(tmp_path / "a.tif")
    assert pixels(read_image(tmp_path / "a.tif", "L")).tolist() == [[[0, 51, 255, 255, 0, 255]]]
    np.testing.assert_array_equal(read_tensor(tmp_path / "a.tif")[0], values, strict=True)


@pytest.mark.parametrize(
    ("values", "dtype", "chosen", "found"),
    [
        ([3, 4095], "u2", None, (3, 4095)),
        ([3, 4095], "u2", (0, 4095), None),
        ([3, 4095], "u2", (0, 1000), (3, 4095)),
        ([3, 60000], "u2", None, None),
        ([-2, 3, np.nan], "f4", None, (-2, 3)),
        ([0, 0.9], "f4", None, None),
        ([0, 3], "u1", None, None),
    ],
)
def test_a_range_that_clips_or_collapses_is_noticed(tmp_path, values, dtype, chosen, found):
    PIL.Image.fromarray(np.array([values], dtype)).save(tmp_path / "a.tif")
    assert find_misfit_range(tmp_path / "a.tif", chosen) == found


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK"])
def test_other_modes_match_pillow(tmp_path, mode):
    image = picture(5, 7).convert(mode)
    image.save(tmp_path / "a.tif")
    assert_same(read_image(tmp_path / "a.tif"), image.convert("RGB"))
    assert_same(read_tensor(tmp_path / "a.tif"), image.convert("L" if mode in "1L" else "RGB"))


def test_transparency_is_composited_on_white(tmp_path):
    values = np.array([[[200, 0, 0, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], "u1")
    PIL.Image.fromarray(values).save(tmp_path / "a.png")
    assert np.asarray(read_image(tmp_path / "a.png")).tolist() == [
        [[255] * 3, [127] * 3, [1, 2, 3]]
    ]
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", "RGBA"), values)
    assert read_tensor(tmp_path / "a.png").shape == (4, 1, 3)


@pytest.mark.parametrize(
    ("bits", "color_type", "row", "clear"),
    [
        (2, 0, b"\x40", b"\0\1"),
        (4, 0, b"\x30", b"\0\3"),
        (8, 0, b"\x30\0", b"\0\x30"),
        (16, 0, b"\x12\x34\0\0", b"\x12\x34"),
        (16, 2, b"\x12\x34" * 3 + b"\0" * 6, b"\x12\x34" * 3),
    ],
)
def test_a_pngs_transparent_colour_at_any_depth(tmp_path, bits, color_type, row, clear):
    (tmp_path / "a.png").write_bytes(raw_png(2, 1, bits, color_type, [row], chunk(b"tRNS", clear)))
    assert pixels(read_image(tmp_path / "a.png", "L")).tolist() == [[[255, 0]]]


@pytest.mark.parametrize("suffix", ["gif", "png", "tif", "webp"])
def test_animated_files(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    frames = [PIL.Image.new("RGB", (6, 4), (60 * i, 9, 0)) for i in range(4)]
    frames[0].save(path, save_all=True, append_images=frames[1:], lossless=True)
    np.testing.assert_array_equal(read_clip(path).numpy(), np.stack(frames), strict=True)
    assert_same(read_image(path), frames[0])


def test_pages_of_different_sizes_are_no_clip(tmp_path):
    picture(4, 4).save(tmp_path / "a.tif", save_all=True, append_images=[picture(5, 4)])
    with pytest.raises(VistxError, match=r"a\.tif.*\(4, 4\).*\(5, 4\)"):
        read_clip(tmp_path / "a.tif")


def test_heic_opens_with_the_extra_and_names_it_without(tmp_path, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(picture(32, 48)).save(tmp_path / "a.HEIC")
    assert load_images(tmp_path)[0].size == (48, 32)

    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(PIL.Image.OPEN, "HEIF")
    monkeypatch.setattr(files, "_available_formats", files._available_formats.__wrapped__)
    assert "vistx[heic]" in load_images(tmp_path).skipped[0].reason


@pytest.mark.parametrize("side", [13_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_small_file_of_too_many_pixels_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "bomb.png").write_bytes(raw_png(side, side, 8, 0, [b""]))
    with pytest.raises(VistxError, match=rf"bomb\.png.*{limits.LOCAL.image_pixels:,} pixels"):
        read_image(tmp_path / "bomb.png")


def test_fits_image_folder(tmp_path):
    write_images(tmp_path, {"cat/a.png": (4, 5)})
    assert_same(ImageFolder(tmp_path, loader=read_image)[0][0], ImageFolder(tmp_path)[0][0])


@pytest.mark.parametrize(
    "options",
    [{"mode": "HSV"}, {"value_range": (5, 5)}, {"value_range": 9}, {"value_range": ["a", 1]}],
)
def test_bad_options(options):
    with pytest.raises(VistxError, match=next(iter(options))):
        read_image("unused.png", **options)


@pytest.mark.skipif(not FORMATS.is_dir(), reason="needs the public format test files")
def test_public_format_files():
    images = load_images(FORMATS)
    assert all("rgb32f" in name for name, _ in images.skipped)
    assert [image.size[::-1] for image in images] == images.sizes
    assert [read_tensor(path).shape[1:] for path in images.paths] == images.sizes


@pytest.mark.parametrize(("orientation", "turns"), [(6, -1), (8, 1)])
def test_a_turned_uncompressed_tiff_is_upright(tmp_path, orientation, turns):
    values = np.arange(600).reshape(20, 30).astype("u1")
    PIL.Image.fromarray(values).save(tmp_path / "scan.tif", tiffinfo={274: orientation})
    assert np.array_equal(read_image(tmp_path / "scan.tif", "L"), np.rot90(values, turns))


@pytest.mark.parametrize("orientation", [0, 1, 4, 5, 8, 9, 65535])
def test_the_sweep_of_headers_gives_the_size_that_pillow_decodes(tmp_path, orientation):
    picture(6, 10).save(path := tmp_path / "a.jpg", exif=exif(orientation))
    (headers := HeaderScan(Items(tmp_path))).advance()
    with PIL.Image.open(path) as image:
        assert tuple(headers.sizes[0]) == PIL.ImageOps.exif_transpose(image).size[::-1]


@pytest.mark.parametrize(("dtype", "sample_format"), [(np.uint32, 1), (np.int32, 2)])
def test_a_32_bit_tiff_is_scaled_from_the_range_of_its_type(tmp_path, dtype, sample_format):
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([[least, least + 2**30, greatest]], dtype)
    path = tmp_path / "deep.tif"
    PIL.Image.fromarray(values.view(np.int32)).save(path)
    # Pillow writes only signed files, so the SampleFormat entry is set afterwards.
    signed, wanted = (struct.pack("<HHIH", 339, 3, 1, value) for value in (2, sample_format))
    path.write_bytes(path.read_bytes().replace(signed, wanted))

    assert np.asarray(read_image(path))[0, :, 0].tolist() == [0, 64, 255]
    assert find_misfit_range(path, (0, 1)) == (least, greatest)
