import html
import json
import os
import re
import shutil
import subprocess

import pytest

PHONE_WIDTH, DESKTOP_WIDTH = 360, 1280
# The report's content security policy blocks scripts, so a parent page measures it in iframes.
PROBE_HTML = """<!doctype html><pre></pre>{frames}<script>
const all = (page, selector) => [...page.querySelectorAll(selector)];
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  all(document, "iframe").map(({{contentDocument: page, contentWindow: view}}) => ({{
    text: page.body.innerText,
    bold: page.querySelectorAll("b").length,
    links: all(page, "[src], [href]").map(node => (node.src || node.href).slice(0, 5)),
    fetched: view.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: all(page, ".charts img").map(img => [img.naturalWidth, img.x, img.width]),
    frames: all(page, "figure img").map(img => img.naturalWidth),
  }})));
</script>"""


@pytest.fixture(scope="module")
def measurements(run, tmp_path_factory):
    """The DOM measurements of the run's report in headless Chromium, by viewport width."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not installed")
    directory = tmp_path_factory.mktemp("browser")
    shutil.copy(run.path / "report.html", directory)
    iframes = (
        f'<iframe src="report.html" width="{width}"></iframe>'
        for width in (PHONE_WIDTH, DESKTOP_WIDTH)
    )
    (directory / "probe.html").write_text(PROBE_HTML.format(frames="".join(iframes)))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        "--hide-scrollbars",
        f"--user-data-dir={directory / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    command = [browser, *flags, "--dump-dom", (directory / "probe.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    rows = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", page, re.DOTALL)[1]))
    return dict(zip((PHONE_WIDTH, DESKTOP_WIDTH), rows, strict=True))


def test_html_in_a_skill_name_is_escaped(measurements):
    assert "<b>=1+1</b>" in measurements[DESKTOP_WIDTH]["text"]
    assert measurements[DESKTOP_WIDTH]["bold"] == 0


def test_page_loads_no_external_resources(measurements):
    assert set(measurements[DESKTOP_WIDTH]["links"]) == {"data:"}
    assert measurements[DESKTOP_WIDTH]["fetched"] == 0


def test_every_chart_image_decodes(measurements):
    # Five curves, three maps, the skill usage, and two subrun curves.
    assert [natural_width > 0 for natural_width, _, _ in measurements[DESKTOP_WIDTH]["images"]] == [
        True
    ] * 11


def test_filmstrip_frames_decode(measurements):
    assert len(measurements[PHONE_WIDTH]["frames"]) >= 4 and all(
        measurements[PHONE_WIDTH]["frames"]
    )


@pytest.mark.parametrize(("width", "column_count"), [(PHONE_WIDTH, 1), (DESKTOP_WIDTH, 3)])
def test_charts_fill_the_viewport_without_overflow(measurements, width, column_count):
    assert measurements[width]["overflow"] == 0
    assert len({x for _, x, _ in measurements[width]["images"]}) == column_count
    assert min(rendered_width for _, _, rendered_width in measurements[width]["images"]) > 300
