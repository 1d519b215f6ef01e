"""The card, as text and in a real browser."""

import re

import pytest
from builders import report

HOSTILE = "</script><b>x & $y$ {{7*7}}"
ONE, FOUR = [0.001] * 12, [0.004] * 12


@pytest.mark.parametrize(
    ("times", "keywords", "headline"),
    [
        ({"a": FOUR, "b": ONE}, {}, "b is 4.00× faster than a, 99% interval 4.00 to 4.00; results equal"),
        (
            {"a": ONE, "b": FOUR},
            {"outputs": "different"},
            "b is 4.00× slower than a, 99% interval 4.00 to 4.00; results differ",
        ),
        ({"a": ONE, "b": ONE}, {"outputs": "unchecked"}, "b is as fast as a, within 2%; results unchecked"),
        ({"a": ONE[:3], "b": FOUR[:3]}, {}, "b took 4.00× the time of a in 3 pairs, too few for a verdict"),
        ({"a": [], "b": []}, {"once": "it wrote"}, "b and a each ran once, so there is no verdict on speed"),
        ({"a": ONE}, {}, "a takes 1.00 ms, 99% interval 1.00 ms to 1.00 ms; 101 syscalls"),
        ({"a": []}, {"once": "it wrote"}, "a ran once, in 500 ms (traced); 101 syscalls"),
    ],
)
def test_the_card_leads_with_one_sentence(times, keywords, headline):
    assert headline in " ".join(repr(report(times, **keywords)).split()[:22])


def test_plain_text_fits_a_terminal_and_hides_nothing_unmeasured():
    text = repr(report({"a": FOUR, "b": ONE}, calls=None, budgets=["time<1us", "gpu.launches<1"]))
    assert max(map(len, text.splitlines())) <= 100
    assert text.index("fail: budget time<1us") < text.index("unmeasured: budget gpu.launches<1")
    assert "not measured" in text
    assert "ptrace is denied" in text


def luminance(colour):
    channels = (int(part) / 255 for part in re.findall(r"\d+", colour)[:3])
    linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_report_in_a_browser(browser, tmp_path, scheme):
    path = report({"a": FOUR, HOSTILE: ONE}, name=HOSTILE, budgets="syscalls<9").save(tmp_path / "r.html")
    page = browser.new_page(color_scheme=scheme, viewport={"width": 380, "height": 800})
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert (requests, complaints) == ([path.as_uri()], [])
    assert page.inner_text("h1") == HOSTILE
    headline = page.get_by_text(f"{HOSTILE} is 4.00× faster")
    colours = [
        headline.evaluate("e => getComputedStyle(e).color"),
        page.evaluate("getComputedStyle(document.body).backgroundColor"),
    ]
    darker, lighter = sorted(map(luminance, colours))
    assert (lighter + 0.05) / (darker + 0.05) > 7
    assert (luminance(colours[1]) == darker) == (scheme == "dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_card_is_static_and_folds_its_detail(browser):
    html = report({"a": FOUR, HOSTILE: ONE})._repr_mimebundle_()["text/html"]
    assert not re.search(r"<(script|style|iframe|link|img)|https?:", html)
    page = browser.new_page(java_script_enabled=False)
    page.set_content(html)
    assert not page.get_by_text("openat", exact=True).first.is_visible()
    page.get_by_text("Syscalls by line").click()
    assert page.get_by_text("openat", exact=True).first.is_visible()
