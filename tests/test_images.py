import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from unperturb import UnperturbError
from unperturb.files import writing
from unperturb.images import Picture, read_picture, write_png


def test_every_png_reads_and_interlacing_changes_nothing(data):
    pictures = {path.stem: read_picture(path) for path in (data / "formats/png").glob("*.png")}
    assert len(pictures) > 50
    for name, picture in pictures.items():
        assert picture.on_white().min() >= 0 and picture.on_white().max() <= 1
        if name[3] == "i":
            assert torch.equal(picture.on_white(), pictures[f"{name[:3]}n{name[4:]}"].on_white())


@pytest.mark.parametrize(
    "name", ["tbbn0g04", "tbbn2c16", "tbbn3p08", "tbrn2c08", "tbwn0g16", "tp1n3p08"]
)
def test_a_transparent_colour_is_honoured_at_every_depth(data, name):
    picture, reference = (read_picture(data / f"formats/png/{n}.png") for n in (name, "tbbn3p08"))
    assert (picture.alpha != reference.alpha).float().mean() < 0.02
    assert (picture.on_white()[:, 0, 0] == 1).all()


def test_all_eight_orientations_show_the_same_scene(data):
    upright, *others = (
        read_picture(p).colour for p in sorted((data / "formats/exif").glob("*.jpg"))
    )
    assert len(others) == 7
    assert all((other - upright).abs().mean() < 0.02 for other in others)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, suffix):
    Image.fromarray(np.array([[0, 300, 32768, 65535]], np.uint16)).save(
        path := tmp_path / f"a{suffix}"
    )
    assert read_picture(path).colour.flatten().tolist() == pytest.approx(
        [0, 300 / 65535, 0.5, 1], abs=1e-4
    )


def test_cmyk_and_half_transparency_come_out_right(tmp_path):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "red.jpg")
    Image.new("RGBA", (8, 8), (0, 0, 255, 102)).save(tmp_path / "glass.png")
    for name, colour in ("red.jpg", [1, 0, 0]), ("glass.png", [0.6, 0.6, 1]):
        assert read_picture(tmp_path / name).on_white()[:, 0, 0].tolist() == pytest.approx(
            colour, abs=0.01
        )


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_written_png_reads_back_exactly(tmp_path, channels):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture = Picture(torch.randint(256, (channels, 5, 7), dtype=torch.uint8), profile)
    write_png(tmp_path / "a.png", picture)
    back = read_picture(tmp_path / "a.png")
    assert torch.equal(back.samples, picture.samples) and back.profile == profile


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_files_get_their_cause_named(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "whole.png")
    Image.new("1", (10_100, 10_000)).save(tmp_path / "huge.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:900])
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.jpg").write_text("<html>")
    (tmp_path / "phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    causes = {"huge.png": "100 megapixels", "cut.png": "cut off", "empty.png": "empty"}
    causes |= {"text.jpg": "not an image", "phone.heic": "HEIC", "gone.png": "No such file"}
    for name, cause in causes.items():
        with pytest.raises(UnperturbError, match=cause):
            read_picture(tmp_path / name)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), writing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]
