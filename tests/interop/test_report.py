"""report.html in a real browser: Debian's Chromium, headless, through its DevTools pipe."""

import base64
import itertools
import json
import math
import os
import shutil
import subprocess

import made_up_profile
import pytest

NASTY = "</script><img src=x onerror=alert(1)>\"'&amp;"


class Browser:
    def __init__(self, profile):
        commands, self.to_browser = os.pipe()
        self.from_browser, answers = os.pipe()
        flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --remote-debugging-pipe"
        # It reads descriptor 3 and writes 4. No name resolves, so nothing can leave this machine.
        words = ["chromium", *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
        shell = ["bash", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1 </dev/null', "-"]
        self.process = subprocess.Popen([*shell, *words], stdin=commands, stdout=answers)
        os.close(commands)
        os.close(answers)
        self.unread, self.events, self.session = b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            chunk = os.read(self.from_browser, 1 << 20)
            assert chunk, "Chromium has ended"
            self.unread += chunk
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        os.write(
            self.to_browser, json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode() + b"\0"
        )
        while "id" not in (message := self.receive()):
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def value(self, script):
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def open(self, page, width=1280, scheme="light"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events = []
        self.call("Page.navigate", url=page.as_uri())
        while not any(event["method"] == "Page.loadEventFired" for event in self.events):
            self.events.append(self.receive())

    def check_quiet(self, page):
        """No error, no dialog, no request but the page's own, and nothing wider than the window."""
        assert self.value("document.documentElement.scrollWidth <= innerWidth")
        assert self.value("document.querySelectorAll('img:not(.media > img)').length") == 0
        noisy = (
            "Runtime.exceptionThrown",
            "Runtime.consoleAPICalled",
            "Log.entryAdded",
            "Page.javascriptDialogOpening",
        )
        assert [event for event in self.events if event["method"] in noisy] == []
        asked = [
            each["params"]["request"]["url"] for each in self.events if each["method"] == "Network.requestWillBeSent"
        ]
        assert [url for url in asked if not url.startswith("data:")] == [page.as_uri()]

    def texts(self, selector):
        """Of the elements that can be seen."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.filter(each => each.checkVisibility()).map(each => each.textContent)")

    def boxes(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.map(each => each.getBoundingClientRect().toJSON())")

    def press(self, *keys):
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text="\r" if key == "Enter" else "")
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def screenshot(self, path, height=None):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        clip = size | {"scale": 1, "height": height or size["height"]}
        path.write_bytes(
            base64.b64decode(self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"])
        )


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("there is no chromium; on Debian, install it with apt")
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.process.terminate()
    opened.process.wait()


@pytest.fixture
def torchtally(program):
    return lambda *words: subprocess.run([program("torchtally"), *words], check=True)


@pytest.fixture
def eventful(program, tmp_path):
    def write(folder, name="accuracy", seconds=1):
        subprocess.run([program("eventful_run"), tmp_path / folder, name, str(seconds)], check=True)
        return tmp_path / folder

    return write


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (1280, "dark"), (380, "light")])
def test_the_report_shows_every_key_with_values_on_hover(browser, eventful, torchtally, build_dir, width, scheme):
    folder = eventful("run", NASTY)
    torchtally("report", folder)
    browser.open(folder / "report.html", width, scheme)
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    keys = {key for record in records if record["kind"] != "summary" for key in record} - {"kind", "step", "time"}
    labels = browser.value("[...document.querySelectorAll('.chart h3, .chart .legend span')].map(e => e.textContent)")
    assert keys <= set(labels)
    assert browser.value("[...document.querySelectorAll('.chart')].every(c => c.querySelector('.line, .dots'))")
    for mark in ("evaluation", "save", "restart"):
        assert browser.value(f"document.querySelectorAll('.large .{mark}').length") == 1
    gapped = f"[...document.querySelectorAll('.chart')].find(c => c.textContent.includes({json.dumps(NASTY)}))"
    assert browser.value(f"{gapped}.querySelector('.line').getAttribute('d')").count("M") == 2
    assert "Training waits for data" in browser.value("document.querySelector('.finding').textContent")
    assert (browser.value("getComputedStyle(document.body).backgroundColor") == "rgb(16, 19, 24)") == (scheme == "dark")

    box = browser.value("""(async () => {
        const plot = document.querySelector('.large .plot');
        plot.scrollIntoView({block: 'center'});
        await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
        return plot.getBoundingClientRect().toJSON();
    })()""")
    browser.call("Input.dispatchMouseEvent", type="mouseMoved", x=box["right"] - 2, y=box["top"] + box["height"] / 2)
    browser.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert "step 400" in browser.value("tooltip.hidden ? '' : tooltip.textContent")
    browser.check_quiet(folder / "report.html")
    browser.screenshot(build_dir / f"report-{width}-{scheme}.png")


def test_a_comparison_overlays_the_runs(browser, eventful, torchtally, build_dir, tmp_path):
    torchtally("compare", eventful("a", "baseline"), eventful("b", NASTY, 1.2), "--html", tmp_path / "both.html")
    browser.open(tmp_path / "both.html")
    browser.screenshot(build_dir / "report-comparison.png")
    assert browser.value("document.querySelectorAll('.large .line').length") == 2
    browser.check_quiet(tmp_path / "both.html")


@pytest.mark.parametrize("content", ["", '{"kind":"train","step":1,"time":1,"loss":"NaN"}\n{"kind":"tra'])
def test_a_run_with_next_to_nothing_has_a_page(browser, torchtally, tmp_path, content):
    (tmp_path / "metrics.jsonl").write_text(content)
    torchtally("report", tmp_path)
    browser.open(tmp_path / "report.html")
    assert browser.value("document.querySelector('h1').textContent") == tmp_path.name
    browser.check_quiet(tmp_path / "report.html")


def test_a_million_records_make_a_small_page_that_keeps_a_spike(browser, torchtally, tmp_path):
    with (tmp_path / "metrics.jsonl").open("w") as file:
        for step in range(1, 1_000_001):
            value = 99.5 if step == 654_321 else 2 + math.sin(step)
            file.write(f'{{"kind":"train","step":{step},"time":{step / 10},"loss":{value:.6f},"mfu":0.{step}}}\n')
    torchtally("report", tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 2_000_000
    browser.open(tmp_path / "report.html")
    assert browser.value("Math.max(...data.runs[0].series[0].max)") == 99.5
    browser.check_quiet(tmp_path / "report.html")


@pytest.fixture
def open_profile(browser, eventful, torchtally):
    def show(profile, width=1280, scheme="light", **more):
        folder = eventful("run")
        made_up_profile.add_to(folder, profile, **more)
        torchtally("report", folder)
        browser.open(folder / "report.html", width, scheme)
        return folder / "report.html"

    return show


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (1280, "dark"), (380, "light")])
def test_a_profile_has_a_waterfall_operators_and_rooflines(browser, open_profile, build_dir, width, scheme):
    page = open_profile(made_up_profile.profile(), width, scheme)
    browser.screenshot(build_dir / f"report-profile-{width}-{scheme}.png")
    whole, *losses, left = browser.boxes(".track i")
    edges = [whole["right"], *(bar["left"] for bar in losses)]
    assert [bar["right"] for bar in (*losses, left)] == pytest.approx(edges, abs=1.1)
    assert left["width"] / whole["width"] == pytest.approx(0.4096 / 1.25, abs=0.005)
    assert width < 1280 or left["bottom"] < 900

    assert browser.texts(".operators tr:first-child td.number") == ["145 ms", "500 ms", "51", "7.10 TFLOP/s"]
    assert len(browser.texts(".operators td.name")) == 12
    browser.value("document.querySelector('.operators .more').click()")
    assert len(browser.texts(".operators td.name")) == len(made_up_profile.OPERATORS)

    assert len(browser.boxes(".dot")) == len(made_up_profile.OPERATORS)
    assert {"mm", "bernoulli_", "peak 10.0 TFLOP/s", "memory 1.70 TB/s"} <= set(browser.texts(".roofline .label"))
    labels = browser.boxes(".roofline .label")
    for a, b in [*itertools.combinations(labels, 2), *itertools.product(labels, browser.boxes(".dot"))]:
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(across, down) < 1
    assert "8 this run2.00 GiB" in browser.texts(".predictions tr")
    assert browser.texts(".waits td") == ["aten::item", "blocks.0.attn", "4"]
    browser.check_quiet(page)


def test_the_tree_of_modules_opens_at_its_heaviest_path_and_follows_the_keys(browser, open_profile):
    page = open_profile(made_up_profile.profile())
    opened = ["(model) Gpt", "blocks ModuleList", "2 Block", "mlp Mlp"]
    assert browser.texts(".tree [open] > summary .name") == opened
    browser.value("document.querySelector('.tree summary').focus()")
    browser.press("ArrowDown", "ArrowDown", "ArrowRight", "ArrowDown", "Enter")
    assert browser.texts(".tree [open] > summary .name") == [*opened[:2], "0 Block", "attn Attention", *opened[2:]]
    assert "qkv Linear" in browser.texts(".module .name")
    browser.press("ArrowLeft", "ArrowLeft", "ArrowLeft", "ArrowDown")
    assert browser.texts(".tree [open] > summary .name") == opened
    assert browser.texts(":focus .name") == ["1 Block"]
    browser.check_quiet(page)


def test_thousands_of_modules_start_as_a_short_tree(browser, open_profile):
    page = open_profile(made_up_profile.profile(blocks=500))
    assert len(browser.boxes(".module")) < 40
    browser.value("document.querySelector('.tree .more').click()")
    blocks = [name for name in browser.texts(".module .name") if name.endswith("Block")]
    assert blocks == [f"{number} Block" for number in range(500)]
    browser.check_quiet(page)


def test_the_names_in_a_profile_stay_text(browser, open_profile):
    profile = made_up_profile.profile()
    for row in itertools.chain(*profile.values()):
        row |= {key: NASTY for key in ("name", "module", "type", "operator") if key in row}
        row |= {"shapes": [NASTY, NASTY], "line": NASTY} if "shapes" in row else {}
    page = open_profile(profile, 380)
    places = (".fall", ".operators .name", ".owner", ".shapes", ".module", ".held .name", ".waits .name", ".dot")
    for place in (*places, ".source"):
        assert any(NASTY in text for text in browser.texts(place)), place
    browser.check_quiet(page)


@pytest.mark.parametrize(
    ("kept", "links"),
    [
        ("waterfall", []),
        ("operators", ["Operators", "Charts"]),
        ("modules", ["Modules", "Charts"]),
        ("memory_at_peak", ["Memory", "Charts"]),
        ("peaks", ["Memory", "Charts"]),
        ("device_waits", ["Waits", "Charts"]),
    ],
)
def test_each_list_of_a_profile_shows_without_the_others(browser, open_profile, kept, links):
    page = open_profile({kept: made_up_profile.profile()[kept]}, bandwidth=None)
    assert browser.texts("nav a") == links
    assert len(browser.boxes(".waterfall")) == (kept == "waterfall")
    browser.check_quiet(page)


def write_curves(folder, curves):
    folder.mkdir()
    steps = range(1, 41)
    records = [{"kind": "train", "step": s, "time": s} | {key: of(s) for key, of in curves.items()} for s in steps]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder


def test_flat_and_repeated_charts_fold_away(browser, torchtally, tmp_path):
    kept = {
        "loss": lambda _: 2,
        "wave": lambda step: 2 + math.sin(step),
        "shifted": lambda step: 3 + math.sin(step),
        "spiked": lambda step: (2 + math.sin(step)) * (1.1 if step == 7 else 1),
        "faint": lambda step: 1000 + math.sin(step) / 10,
        "as_faint": lambda step: 1000 + math.cos(step) / 10,
        "broken": lambda step: "NaN" if step == 7 else 1,
    }
    folder = write_curves(tmp_path / "run", kept | {"level": lambda _: 0, "scaled": lambda s: 1e9 * kept["wave"](s)})
    torchtally("report", folder)
    browser.open(folder / "report.html")
    assert set(browser.texts(".chart h3")) == set(kept)
    assert browser.texts(".fold summary") == ["Flat: level. The same curve as a chart above: scaled. "]
    browser.value("Object.assign(document.querySelector('input'), {value: 'scal'}).oninput()")
    assert browser.texts(".chart:has(.line) :is(h3, .legend)") == ["scaled", "repeats wave"]
    browser.check_quiet(folder / "report.html")


def test_a_comparison_folds_no_difference_away(browser, torchtally, tmp_path):
    def curves(factor):
        waves = {"loss": math.sin, "twice": lambda s: 2 * math.sin(s), "by_run": lambda s: factor * math.sin(s)}
        return waves | {"same": lambda _: 1, "differs": lambda _: factor}

    folders = [write_curves(tmp_path / f"run{factor}", curves(factor)) for factor in (1, 3)]
    torchtally("compare", *folders, "--html", tmp_path / "both.html")
    browser.open(tmp_path / "both.html")
    assert set(browser.texts(".chart h3")) == {"loss", "by_run", "differs"}
