"""Histograms, images, confusion matrices and HParams, as TensorBoard's own code reads them and Chromium shows them."""

import shutil
import subprocess

import numpy
import pytest
from test_report import NASTY, browser  # noqa: F401
from tracker_peers import Clients

STEPS = [4, 8, 12]


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    made = Clients(tmp_path_factory.mktemp("clients"))
    yield made
    made.close()


@pytest.fixture
def pictured(program, tmp_path):
    def write(folder="run", ending="finished"):
        subprocess.run([program("pictured_run"), tmp_path / folder, NASTY, ending], check=True)
        return tmp_path / folder

    return write


def weights_at(step):
    index = numpy.arange(1000)
    return (index * index % 997) * (index % 13 - 6) * step / 64


def pixels_at(step, channels, side):
    levels = numpy.arange(channels * side * (side + 1)) * step % 251
    return levels.reshape(channels, side, side + 1).transpose(1, 2, 0).squeeze()


@pytest.mark.parametrize("route", ["live", "sync"])
def test_tensorboard_reads_each_histogram_and_image_of_a_resumed_run_once(clients, pictured, program, route):
    folder = pictured()
    if route == "sync":
        shutil.rmtree(folder / "tensorboard")
        subprocess.run([program("torchtally"), "sync", folder, "--tensorboard"], check=True)
    media = clients("tensorboard_media", folder / "tensorboard")
    assert all([step for step, _ in points] == STEPS for points in media.values())
    for step, rows in media["weights"]:
        counts, edges = numpy.histogram(weights_at(step), 64)
        numpy.testing.assert_array_equal(rows, numpy.stack([edges[:-1], edges[1:], counts], 1).astype("float32"))
    for key, channels, side in [("channels_1", 1, 5), (NASTY, 3, 160), ("channels_4", 4, 5)]:
        for step, pixels in media[key]:
            numpy.testing.assert_array_equal(pixels, pixels_at(step, channels, side))
    assert media["loss/histogram"][0][1] == [[4, 4, 2]]
    assert media["empty"][0][1] == []
    assert numpy.isfinite(media["huge"][0][1]).all()

    board = clients("tensorboard_python", folder / "tensorboard")
    assert board["series"]["weights/non_finite"][0] == [4, 3]
    assert [step for step, _ in board["series"]["loss"]] == STEPS
    assert "0 1200   40" in board["texts"]["eval_confusion/text_summary"]

    (row,) = clients("tensorboard_hparams", folder / "tensorboard")
    assert row["status"] == "STATUS_SUCCESS"
    assert row["metrics"]["eval_loss"] == 0.25
    assert {"summary/train_runtime", "first"} <= row["metrics"].keys()


def test_hparams_has_the_metrics_and_the_status_of_one_run_and_of_several(clients, pictured, tmp_path):
    failed = pictured("runs/a", "failed")
    (row,) = clients("tensorboard_hparams", failed)
    assert (row["status"], row["metrics"]["eval_loss"]) == ("STATUS_FAILURE", 0.375)

    pictured("runs/b", "early")
    pictured("runs/c")
    rows = clients("tensorboard_hparams", tmp_path / "runs")
    assert [(row["status"], row["metrics"].get("eval_loss")) for row in rows] == [
        ("STATUS_FAILURE", 0.375),
        ("STATUS_FAILURE", None),
        ("STATUS_SUCCESS", 0.25),
    ]
    assert "summary/train_runtime" in rows[2]["metrics"]
    assert rows[0]["columns"]["max_steps"] == "DATA_TYPE_FLOAT64"
    assert rows[0]["columns"]["overwrite_output_dir"] == "DATA_TYPE_BOOL"
    assert rows[0]["columns"]["output_dir"] == "DATA_TYPE_STRING"


def shown_pixels(page, position):
    """As the browser has decoded them, in RGBA."""
    width, values = page.value(f"""(async () => {{
        const image = document.querySelectorAll('.media img')[{position}];
        await image.decode();
        const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext('2d');
        canvas.drawImage(image, 0, 0);
        return [image.naturalWidth, [...canvas.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data]];
    }})()""")
    return numpy.reshape(values, (-1, width, 4))


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (380, "dark")])
def test_the_report_shows_images_histograms_and_the_last_matrix(browser, pictured, program, width, scheme):  # noqa: F811
    folder = pictured()
    subprocess.run([program("torchtally"), "report", folder], check=True)
    browser.open(folder / "report.html", width, scheme)
    browser.check_quiet(folder / "report.html")
    assert browser.texts(".media h3")[:5] == ["eval_confusion", "channels_1", NASTY, "channels_4", "weights"]
    assert browser.texts(".matrix tbody tr:first-child > *") == ["cat", "12", "3", "1", "75%"]
    assert browser.value("document.querySelectorAll('.matrix tbody th')[1].title") == NASTY
    numpy.testing.assert_array_equal(shown_pixels(browser, 1)[..., :3], pixels_at(12, 3, 160))
    spoilt = "NaN or infinities in 1 of 3, first at step 4"
    assert browser.texts(".faults") == [spoilt]

    browser.value("document.querySelectorAll('.media input').forEach(each => { each.value = 0; each.oninput(); })")
    numpy.testing.assert_array_equal(shown_pixels(browser, 1)[..., :3], pixels_at(4, 3, 160))
    assert browser.texts(".faults") == ["2 NaN · 1 +∞", spoilt]
    browser.check_quiet(folder / "report.html")


def test_the_report_of_the_gan_shows_its_samples_on_a_ring(browser, program, tmp_path):  # noqa: F811
    subprocess.run([program("gan"), tmp_path], check=True)
    browser.open(tmp_path / "report.html")
    assert browser.texts(".media h3") == ["samples", "radii"]
    brightness = shown_pixels(browser, 0)[..., 0]
    radius = numpy.hypot(*numpy.meshgrid(*[numpy.linspace(-3, 3, len(brightness))] * 2))
    assert brightness[abs(radius - 2) < 0.4].sum() > 0.8 * brightness.sum()
