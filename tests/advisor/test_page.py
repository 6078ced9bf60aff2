"""The page that --out writes, in a real browser."""

import functools
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gpu_advisor import api
from gpu_advisor.probes.profile import Holder
from gpu_advisor.rules.engines import ENGINES
from gpu_advisor.writers.page import page
from gpu_advisor.writers.page.splits import splits
from support import program
from support.advice import recommend

MARKUP = "</title></pre></script><img src=x onerror=alert(1)>\"'&amp;{{ 7 * 7 }}" + "W" * 200
TIMES = {1: 6100e-6, 4: 1550e-6, 33: 210e-6, 132: 174e-6, 528: 190e-6}


def timed():
    """On the stored profile, with made-up times for the plan's shape."""
    machine = api.Machine(profile=Path(__file__).parent / "stored/profile-1.json")
    plan = api.recommend(api.read_model("llama-3.1-8b"), machine=machine)
    (device, shape, *_), _ = splits(plan)
    best = device.tunings[0].best
    trials = tuple(replace(best, config=replace(best.config, splits=n), seconds=time) for n, time in TIMES.items())
    return with_device(plan, tunings=(replace(device.tunings[0], shape=shape, splits=trials),))


def with_device(plan, **changes):
    devices = (plan.profile.devices[0].model_copy(update=changes),)
    return plan.model_copy(update={"profile": plan.profile.model_copy(update={"devices": devices})})


def marked_up():
    model = api.read_model("llama-3.1-8b").model_copy(update={"name": MARKUP, "path": f"/a b/{MARKUP}\r\n$x`y`.gguf"})
    plan = recommend(model, "P40")
    card = plan.profile.devices[0]
    vram = card.vram.model_copy(update={"holders": (Holder(pid=1, name=MARKUP, bytes=None),)})
    return with_device(plan, vram=vram, gpu=replace(card.gpu, name=MARKUP))


def for_engine(engine):
    return recommend("qwen3.5-35b-a3b", "4x V620" if engine == "vllm-rdna" else "2x H100", engine=engine)


PLANS = {
    **{engine: functools.partial(for_engine, engine) for engine in ENGINES},
    "timed": timed,
    "markup": marked_up,
    "nodes": lambda: recommend("deepseek-v3", "16x H100", engine="vllm"),
    "degraded": lambda: recommend("qwen3.5-27b", "RTX 3090 + P100", context=262144, concurrency=8),
    "tight": lambda: recommend("qwen3-32b", "RTX 3090", context=32768),
    "drop-in": lambda: api.recommend(
        api.read_model("llama-3.1-8b"), machine=api.Machine("H100"), build=api.Build(drop_in=True)
    ),
    "not understood": lambda: recommend(
        api.read_model("llama-3.1-8b").model_copy(update={"not_understood": "its layers are not known"}), "H100"
    ),
}


@functools.cache
def planned(name):
    return PLANS[name]()


@pytest.fixture(scope="module")
def tab_with():
    """One tab for each set of options, since a new one takes longer than a test."""
    chromium = program("chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        phone = {"viewport": {"width": 360, "height": 740}, "permissions": ["clipboard-read", "clipboard-write"]}

        @functools.cache
        def new_tab(**options):
            tab, events = browser.new_page(offline=True, **phone, **options), []
            for event in ("console", "pageerror", "dialog", "request"):
                tab.on(event, lambda what: events.append(getattr(what, "url", what)))
            return tab, events

        yield new_tab


@pytest.fixture
def opened(tab_with, tmp_path):
    """Opens a plan's page. It may log nothing, and ask for nothing but itself."""
    path, heard = tmp_path / "report.html", []

    def open_page(name, **options):
        path.write_text(page(planned(name)), "utf-8")
        tab, events = tab_with(**options)
        events.clear()
        heard.append(events)
        tab.goto(path.as_uri())
        return tab

    yield open_page
    assert heard == [[path.as_uri()]]


def rows(tab, table):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return tab.locator(f"{table} tr").evaluate_all(cells)


@pytest.mark.parametrize("name", PLANS)
def test_it_starts_with_the_verdict_and_nothing_overflows_a_phone(opened, name):
    tab, plan = opened(name), planned(name)
    assert tab.inner_text("main").startswith(plan.verdict)
    assert tab.locator("pre").first.bounding_box()["y"] < 740 or name == "markup"
    assert tab.locator(".finding code").all_inner_texts() == [finding.code for finding in plan.findings]
    outside = """() => {
        document.querySelectorAll('details').forEach(one => one.open = true);
        const out = box => box.left < 0 || box.right > innerWidth;
        const all = [...document.querySelectorAll('body *:not(.scroll *)')];
        return all.filter(one => out(one.getBoundingClientRect())).map(one => one.outerHTML.slice(0, 80));
    }"""
    assert (tab.evaluate(outside), tab.evaluate("document.documentElement.scrollWidth")) == ([], 360)


def test_names_that_hold_html_stay_text(opened):
    tab = opened("markup")
    assert tab.inner_text("h1") == MARKUP
    assert MARKUP in tab.title()
    assert (tab.locator("img").count(), tab.locator("script").count()) == (0, 1)


@pytest.mark.parametrize(("name", "node"), [("markup", 0), ("nodes", 1)])
def test_the_copied_command_is_the_plans(opened, name, node):
    tab, launch = opened(name), planned(name).launch
    command = (launch, *launch.other_nodes)[node]
    if node:
        tab.locator("summary").first.click()
    tab.get_by_role("button", name="Copy").nth(node).click()
    tab.get_by_role("button", name="Copied").wait_for()
    copied = tab.evaluate("navigator.clipboard.readText()")
    by_hand = f"getSelection().selectAllChildren(document.getElementById('node{node}')), getSelection().toString()"
    assert tab.evaluate(by_hand) == copied
    words = subprocess.check_output([program("bash"), "-c", f"printf '%s\\0' {copied}"]).decode().split("\0")[:-1]
    assert words == [*(f"{name}={value}" for name, value in command.env.items()), *command.argv]


def test_without_javascript_only_the_button_is_missing(opened):
    tab = opened("timed", java_script_enabled=False)
    assert not tab.locator("button").is_visible()
    assert [chart.is_visible() for chart in tab.locator("[role=img][aria-label]").all()] == [True, True]


def test_text_stands_out_in_light_dark_and_print(opened):
    weakest = """() => {
        const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => ((c / 255 + .055) / 1.055) ** 2.4)
            .reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], .05);
        const behind = one => (c => c.startsWith('rgba') ? behind(one.parentElement) : c)(
            getComputedStyle(one).backgroundColor);
        const ratios = [...document.querySelectorAll('body *:not(svg, svg *)')]
            .map(one => light(getComputedStyle(one).color) / light(behind(one)));
        return [Math.min(...ratios.map(r => Math.max(r, 1 / r))), light(behind(document.body)) > .5];
    }"""
    tab = opened("degraded", color_scheme="light")
    for media, scheme, is_light in [("screen", "light", True), ("screen", "dark", False), ("print", "dark", True)]:
        tab.emulate_media(media=media, color_scheme=scheme)
        contrast, light = tab.evaluate(weakest)
        assert (contrast >= 4.5, light) == (True, is_light)


def test_each_part_of_memory_is_drawn_to_scale_with_its_basis(opened):
    tab, devices = opened("degraded"), planned("degraded").memory.devices
    largest, whole = max(device.available_bytes for device in devices), tab.locator(".bar").first.bounding_box()
    for card, device in zip(tab.locator(".card").all(), devices, strict=True):
        for part in ("weights", "kv", "compute", "free"):
            width = card.locator(f".bar .{part}").evaluate("one => one.getBBox().width")
            assert width == pytest.approx(whole["width"] * getattr(device, f"{part}_bytes") / largest, abs=0.1)
        assert card.locator("dd").count() == card.locator("dd .basis").count() == 6
        assert device.overhead_basis in card.locator(".parts div", has_text="Overhead").inner_text()


def test_the_key_has_each_cache_type_with_and_without_the_drop_in(opened):
    both, (header, own, *others) = planned("drop-in").drop_in, rows(opened("drop-in"), ".key")
    assert header == ["Cache", "Stock", "Drop-in"]
    assert own == ["f16 (this plan)", f"{both.without_tokens_per_s:.1f}", f"{both.with_tokens_per_s:.1f}"]
    assert [row[0] for row in others] == ["q8_0", "q8_0/q4_0", "q4_0"]


def test_the_split_curve_is_the_measured_one_or_is_said_not_to_be_timed(opened):
    _, *times = rows(opened("timed"), "details:has-text('The times')")
    assert [row[:2] for row in times] == [[str(count), f"{time * 1e6:,.1f}"] for count, time in TIMES.items()]
    assert page(planned("timed")).count("Not timed") == 1  # of the prompt
    assert "Not timed" in page(planned("nodes"))


def test_out_writes_the_page_that_its_plan_gives_again(tmp_path):
    assert tmp_path / "report.html" in api.write_plan(planned("nodes"), tmp_path)
    assert (tmp_path / "report.html").read_text("utf-8") == page(api.load_plan(tmp_path / "plan.json"))
