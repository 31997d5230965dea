"""The npz image reader."""

import numpy as np
import pytest

from graphward import GraphwardError
from graphward.data.images import Images, make_shapes
from graphward.io.images import load_images

IMAGES = make_shapes(300).images


def test_load_images_accepts_all_layouts(tmp_path):
    last = IMAGES.pixels.transpose(0, 2, 3, 1)
    for pixels in (IMAGES.pixels, last, last / 255, last.astype(float), last.astype(int)):
        np.savez(tmp_path / "a.npz", x=pixels, y=IMAGES.labels[:, None].astype(float))
        read = load_images(tmp_path / "a.npz").images
        assert (read.pixels == IMAGES.pixels).all() and (read.labels == IMAGES.labels).all()
    assert Images.from_arrays(last[..., 0], IMAGES.labels).shape == (1, 16, 16)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES.to_floats() - 0.5}, "first layer"),
        ({"x": IMAGES.to_floats() * np.nan}, "from 0 to 1"),
        ({"x": IMAGES.pixels[:, 0, 0]}, "no grey or RGB"),
        ({"y": IMAGES.labels[1:]}, "one class number each"),
        ({"y": IMAGES.labels - 1}, "class numbers from 0"),
        ({"y": IMAGES.labels.astype(object)}, "not an npz of images"),
        ({"classes": np.array(["one"])}, "disagree"),
    ],
)
def test_load_images_rejects_invalid_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **{"x": IMAGES.pixels, "y": IMAGES.labels} | arrays)
    with pytest.raises(GraphwardError, match=message):
        load_images(tmp_path / "a.npz")
