"""Ways to use a page, and to measure it."""

OUTSIDE = """(width) => [...document.querySelectorAll("main :is(td, p, svg text)")]
    .filter((each) => each.getBoundingClientRect().right > width || each.getBoundingClientRect().left < 0)
    .map((each) => each.textContent)"""
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("main svg text")]
    .filter((text) => text.textContent).map((text) => text.getBoundingClientRect().height))"""


def drawn(page):
    page.evaluate("new Promise((go) => setTimeout(go, 50))")
    page.wait_for_selector("main:not([aria-busy])")
    return page


def choose(page, key, label):
    page.select_option(f"#choose-{key}", label=label)
    return drawn(page)


def readout(page, chart, *keys):
    page.focus(f"#{chart}-chart")
    for key in keys:
        page.keyboard.press(key)
    return dict(part.split(": ", 1) for part in page.inner_text(f"figure:has(#{chart}-chart) output").splitlines())


def open_tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    return drawn(page)
