"""The page works on a phone, with the keyboard alone, and on paper."""

import pytest

import fimjob
from tests.browser.page_actions import (
    CAFE,
    assert_nothing_is_cut_off,
    get_texts,
    group_by_finding,
    read_table,
    wait_for_render,
)

A4_WIDTH = 718


@pytest.fixture(scope="module")
def long_names(tmp_path_factory):
    baskets = [[f"SET OF THREE RETROSPOT STORAGE TINS {name.upper()}" for name in basket] for basket in CAFE]
    return fimjob.pairs(baskets, min_count=1, output=tmp_path_factory.mktemp("long"))


def test_a_phone_shows_names_and_numbers_together_and_nothing_overflows(open_report, long_names):
    page = open_report(long_names, phone=True)
    assert_nothing_is_cut_off(page)
    names, *numbers = read_table(page)[0]
    assert names.count("STORAGE TINS") == 2 and numbers == ["90", "90%", "1.80×"]
    page.tap(".count >> nth=0")
    assert "Share of all: 9%" in page.text_content(".sentence")
    page.tap(".node:has-text('TINS TOAST')")
    wait_for_render(page)
    assert "TINS TOAST" in page.text_content("#selected")


def test_a_swipe_over_any_figure_scrolls_the_page(open_report, rules):
    page = open_report(rules, phone=True)
    touch = page.context.new_cdp_session(page)
    for figure in ("#table", "#graph", "#scatter canvas"):
        page.locator(figure).evaluate("figure => figure.scrollIntoView({block: 'center'})")
        start = page.evaluate("scrollY")
        touch.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": 195, "y": 400}]})
        for y in range(380, 180, -20):
            touch.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [{"x": 195, "y": y}]})
        page.wait_for_function("start => scrollY > start + 100", arg=start)
        touch.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    assert page.evaluate("[graph._cyreg.cy.zoom(), visualViewport.scale]") == [1, 1]


def test_filter_sort_row_details_and_graph_work_with_the_keyboard_alone(open_report, cafe):
    page = open_report(cafe)

    def move_focus_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        raise AssertionError(f"the keyboard does not reach {selector}")

    move_focus_to("#with-ts-control")
    page.keyboard.type("cof")
    page.keyboard.press("Enter")
    wait_for_render(page)
    move_focus_to("#save")
    move_focus_to(".tabulator-col.number button")
    page.keyboard.press("Enter")
    assert [row[2] for row in read_table(page)] == ["90", "50", "20", "3"]
    move_focus_to(".count")
    page.keyboard.press("Enter")
    assert page.text_content(".sentence").startswith("Of the 500 baskets with Coffee, 90 (18%) also had Toast.")
    move_focus_to("#graph")
    partners = set()
    for _ in range(4):
        page.keyboard.press("ArrowRight")
        partners.add(get_texts(page, "#link b")[1])
    assert partners == {"Toast", "Bread", "ham", "champagne"}
    move_focus_to(".node:not(.picked)")
    name = page.text_content(":focus")
    page.keyboard.press("Enter")
    wait_for_render(page)
    assert page.text_content(":focus #selected").endswith(f"with {name}.")


def test_turning_a_page_with_the_keyboard_keeps_the_focus(open_report, rules, is_phone):
    page = open_report(rules, phone=is_phone)
    for page_name in ("2", "last"):
        page.focus(f"[data-page='{page_name}']")
        page.keyboard.press("Enter")
        assert page.evaluate("document.activeElement.matches('.tabulator-page.active')")
        assert page.text_content(":focus") != "1"


def test_print_layout_has_findings_table_and_uncropped_figures_but_no_controls(open_report, rules):
    page = open_report(rules)
    # A browser lays a page out for paper without telling the scripts that its width has changed.
    page.emulate_media(media="print")
    overflow_count = page.evaluate(
        """width => {
            document.body.style.width = `${width}px`;
            const parts = document.querySelectorAll('.card, #printed, #stage, .node, .bar, canvas');
            const edge = document.body.getBoundingClientRect().right;
            return [...parts].filter(part => part.getBoundingClientRect().right > edge + 1).length;
        }""",
        A4_WIDTH,
    )
    assert overflow_count == 0
    assert page.locator("#controls:visible, #table:visible, #save:visible").count() == 0
    assert page.locator("#printed tbody tr:visible").count() == 50
    assert page.text_content("#printed caption") == f"The first 50 of {len(group_by_finding(rules))} rows"
    assert page.locator("#stage:visible, #scatter canvas:visible").count() == 2
    assert page.pdf(format="A4").count(b"/Subtype /Image") >= 2
