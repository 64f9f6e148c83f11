import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch import nn

import repscope as rs

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
MODELS = {
    "vit": lambda: transformers.ViTModel(transformers.ViTConfig(**SMALL, intermediate_size=16)),
    "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**SMALL)),
    "resnet": lambda: transformers.ResNetForImageClassification(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1])
    ),
}


@pytest.fixture
def pixels(rng):
    return rng.integers(256, size=(6, 9, 3), dtype=np.uint8)


def seen(path):
    """The pixels that a module of the user's own is given."""
    return (255 * rs.capture(nn.Identity(), path, pool="none")["output"]).round().numpy()


@pytest.mark.parametrize("kind", MODELS)
def test_each_image_gets_what_it_gets_alone(tmp_path, rng, kind):
    model = MODELS[kind]().eval()
    model.save_pretrained(tmp_path / "model")
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    processor.save_pretrained(tmp_path / "model")
    images = [
        Image.fromarray(rng.integers(256, size=(20 + i, 40, 3), dtype=np.uint8)) for i in range(3)
    ]
    with torch.no_grad():
        states = [
            model(**processor(i, return_tensors="pt"), output_hidden_states=True).hidden_states
            for i in images
        ]
    for data in (images, [np.asarray(image) for image in images]):
        acts = rs.capture(tmp_path / "model", data)
        for name, layer in zip(acts.layers, zip(*states, strict=True), strict=True):
            stacked = torch.cat(layer)
            expected = stacked.mean((2, 3) if kind == "resnet" else 1)
            torch.testing.assert_close(acts[name], expected, atol=1e-5, rtol=1e-4)


def test_exif_rotation_is_applied(tmp_path, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned a quarter clockwise
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.png", exif=exif)
    assert (seen(tmp_path) == pixels.reshape(-1, 3)).all()


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", "tif"), ("RGBA", "PNG"), ("RGB", "bmp")])
def test_colour_modes_give_the_same_pixels(tmp_path, pixels, mode, suffix):
    Image.fromarray(pixels).convert(mode).save(tmp_path / f"a.{suffix}")
    assert (seen(tmp_path) == pixels.reshape(-1, 3)).all()


@pytest.mark.parametrize("widen", [lambda grey: grey, lambda grey: grey.astype(np.uint16) * 257])
def test_greyscale_at_8_and_16_bits(tmp_path, pixels, widen):
    Image.fromarray(widen(pixels[..., 0])).save(tmp_path / "grey.png")
    assert (seen(tmp_path) == pixels[..., :1].reshape(-1, 1)).all()
    assert rs.capture(nn.Conv2d(1, 2, 3), tmp_path)["output"].shape == (1, 2)


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (4, 5), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert (seen(tmp_path) == 255).all()


def test_images_that_fail_only_when_decoded_are_listed_together(tmp_path, rng):
    for index in range(12):
        path = tmp_path / f"{index}.png"
        Image.fromarray(rng.integers(256, size=(40, 40, 3), dtype=np.uint8)).save(path)
        if index in (0, 11):
            path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(rs.InputError, match=r"(?s) 0\.png: is not readable.*11\.png"):
        rs.capture(nn.Identity(), tmp_path)
    assert len(rs.capture(nn.Identity(), tmp_path, skip_bad=True)) == 10


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(rs.InputError, match=r"huge\.png: is over the limit"):
        rs.capture(nn.Identity(), tmp_path)
