"""The page as headless Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from hypotest.core.record_files import read_record
from hypotest.report.page import notebook_html, page_html
from test_report import FIXTURE, HOSTILE, dense, hostile, record, saved

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)
LAYOUT = """page => {
  page.querySelectorAll("details").forEach(details => details.open = true);
  const all = selector => [...page.querySelectorAll(selector)], box = element => element.getBoundingClientRect();
  const margins = (a, b) => [a.left - b.left, b.right - a.right, a.top - b.top, b.bottom - a.bottom];
  const outside = (selector, frame) => all(selector)
    .filter(text => text.textContent && Math.min(...margins(box(text), box(frame(text)))) < -1)
    .map(text => text.textContent);
  return {
    sideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    cut: outside("svg text", text => text.ownerSVGElement),
    spilt: outside(".ht-circuit g > rect + text", text => text.previousSibling),
    smallest: Math.min(...all("svg").map(figure => box(figure).width)),
    beside: box(all(".ht-circuit")[0]).right <= box(all(".ht-checks")[0]).left,
    injected: all("script, img").length,
  };
}"""
STYLES = """page => [...page.querySelectorAll("html, body, #cell, #cell *")].map(element => {
  const style = page.defaultView.getComputedStyle(element);
  const names = [...style].filter(name => !/height|block-size|origin/.test(name));
  return names.map(name => style.getPropertyValue(name)).join();
})"""


def measure(folder, function, pages):
    """The function's value for each (page, width), each in a frame of its own."""
    frames = "".join(f'<iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>' for page, width in pages)
    values = f"[...document.querySelectorAll('iframe')].map(frame => ({function})(frame.contentDocument))"
    script = f"onload = () => {{ document.body.textContent = JSON.stringify({values}); }}"
    (path := folder / "frames.html").write_text(f'<meta charset="utf-8"><script>{script}</script>{frames}', "utf-8")
    flags = [*FLAGS.split(), f"--user-data-dir={folder / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    done = subprocess.run(["chromium", *flags, path.as_uri()], capture_output=True, check=True, timeout=300)
    return json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout.decode(), re.DOTALL)[1]))


def test_the_page_fits_wide_and_narrow_screens(tmp_path):
    large = dense()
    large.checks = large.checks[-3:]
    results = *read_record(FIXTURE).hypotheses, hostile(HOSTILE[0]), hostile(HOSTILE[1]), hostile("W" * 300), large
    widths = (1400, 800, 360)
    layouts = measure(tmp_path, LAYOUT, [(page_html(record(*results)), width) for width in widths])
    for width, layout in zip(widths, layouts, strict=True):
        assert layout.pop("smallest") > 200
        assert layout == {"sideways": False, "cut": [], "spilt": [], "beside": width > 1000, "injected": 0}


def test_a_result_leaves_the_notebook_around_it_as_it_was(tmp_path):
    cell = """<!DOCTYPE html><div id="cell"><h1>a</h1><h2>a</h2><h3>a</h3><p class="ht-note"><a href="#">a</a></p>
        <pre>a</pre><svg></svg><details><summary>a</summary></details><table><tr><td>a</td></tr></table></div>"""
    pages = [cell, cell + notebook_html(saved("one_mover")), cell + "<style>p { margin: 0 }</style>"]
    alone, beside, leaked = measure(
        tmp_path, STYLES, [(f"<style>html {{overflow: scroll}}</style>{p}", 900) for p in pages]
    )
    assert alone == beside != leaked
