import os
import pickle

import pytest

from tests.helpers import assert_same, picture, write_images
from vistx import VistxError, load_images
from vistx.data.bundled import SAMPLE_SETS


def test_a_folder_as_people_keep_it(tmp_path):
    names = [
        "10.png",
        "ca t/2.PNG",
        "ca t/10.png",
        "ca t/deep/Été.JPG",
        "ca t 2/2.png",
        "猫/2.png",
    ]
    write_images(tmp_path, {name: (3 + i, 9) for i, name in enumerate(names)})
    write_images(tmp_path, {".ipynb_checkpoints/a.png": (2, 2), "__MACOSX/a.png": (2, 2)})
    for clutter in [".DS_Store", "._10.png", "Thumbs.db", "labels.csv", "ca t/2.txt"]:
        (tmp_path / clutter).write_text("x")
    (tmp_path / "猫" / "loop").symlink_to(tmp_path)
    (tmp_path / "猫" / "above").symlink_to(tmp_path.parent)
    (tmp_path / "alias").symlink_to(tmp_path / "猫")
    (tmp_path / "self").symlink_to(tmp_path / "self")

    images = load_images(tmp_path)
    assert images.names == names
    assert images.sizes == [(3 + i, 9) for i in range(6)]
    assert images.labels == [None, "ca t", "ca t", "ca t", "ca t 2", "猫"]
    assert images.skipped == []
    assert_same(images[1], picture(4, 9, seed=1))


def test_links_to_other_folders_are_followed(tmp_path):
    write_images(tmp_path, {"store/a.png": (2, 2), "set/b.png": (2, 2)})
    (tmp_path / "set" / "linked").symlink_to(tmp_path / "store")
    assert load_images(tmp_path / "set").names == ["b.png", "linked/a.png"]


def test_a_name_that_is_not_utf8_loads(tmp_path):
    picture(2, 3).save(os.fsdecode(bytes(tmp_path) + b"/caf\xe9.png"))
    images = load_images(tmp_path)
    assert (images.names, images[0].size) == (["caf?.png"], (3, 2))


def test_bad_files_never_stop_the_rest_or_shift_indices(tmp_path):
    write_images(tmp_path, {"a.png": (9, 9), "cut.png": (90, 90), "z.png": (7, 7)})
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:500])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "gone.jpg").symlink_to(tmp_path / "nowhere")
    (tmp_path / "page.jpg").write_text("<html>404</html>")

    images = load_images(tmp_path)
    reasons = dict(images.skipped)
    assert reasons.keys() == {"empty.jpg", "gone.jpg", "page.jpg"}
    assert "empty" in reasons["empty.jpg"]
    assert "No such file" in reasons["gone.jpg"]
    with pytest.raises(VistxError, match=r"cut\.png.*truncated") as caught:
        images[1]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert (len(images), images[2].size) == (3, (7, 7))


@pytest.mark.parametrize("pasted", ['"{}"', " '{}' ", "{}/\n", "~/my set", '"~/my set"'])
def test_pasted_paths(tmp_path, monkeypatch, pasted):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = write_images(tmp_path / "my set", {"a.png": (2, 2)})
    assert load_images(pasted.format(folder)).names == ["a.png"]


def test_listed_files_keep_their_order_and_differ_in_name(tmp_path):
    write_images(tmp_path, {"b/x.png": (2, 2), "a/x.png": (3, 3)})
    images = load_images([tmp_path / "b/x.png", str(tmp_path / "a/x.png"), tmp_path / "no.png"])
    assert (images.names, images.labels) == (["b/x.png", "a/x.png"], ["b", "a"])
    assert [name for name, _ in images.skipped] == ["no.png"]


def test_nothing_to_load(tmp_path):
    for source, key_word in [(tmp_path, ".jpg"), (tmp_path / "x", "no such"), ("", "empty")]:
        with pytest.raises(VistxError) as caught:
            load_images(source)
        assert key_word in str(caught.value)
        assert str(source) in str(caught.value)


@pytest.mark.parametrize("name", SAMPLE_SETS)
def test_samples_decode(name):
    images = load_images(SAMPLE_SETS[name])
    assert len(images) > 0
    assert not images.skipped
    assert [image.size[::-1] for image in images] == images.sizes
