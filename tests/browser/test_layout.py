"""Nothing on a page is cut off, broken inside a word, or drawn behind an unrelated node."""

import itertools
import re

import pytest

import fimjob
from tests.browser.page_actions import ORDERS, assert_nothing_is_cut_off, get_texts

# Samples each edge's polyline, and returns the edges that enter the box of a node other than their own two.
FIND_OCCLUDED_EDGES = """() => {
    const cy = graph._cyreg.cy;
    const boxes = [...document.querySelectorAll('.node')].map(node => ({
        x: node.offsetLeft, y: node.offsetTop, width: node.offsetWidth, height: node.offsetHeight}));
    return cy.edges().filter(edge => {
        const waypoints = edge.segmentPoints() ? edge.renderedSegmentPoints() : [];
        const points = [edge.renderedSourceEndpoint(), ...waypoints, edge.renderedTargetEndpoint()];
        const samples = points.slice(1).flatMap((end, index) => Array.from({length: 50}, (_, step) => ({
            x: end.x + (points[index].x - end.x) * step / 50, y: end.y + (points[index].y - end.y) * step / 50})));
        const otherBoxes = boxes.filter((_, index) => !edge.connectedNodes().contains(cy.nodes()[index]));
        return otherBoxes.some(box => samples.some(({x, y}) =>
            Math.abs(x - box.x) < box.width / 2 + 2 && Math.abs(y - box.y) < box.height / 2 + 2));
    }).map(edge => edge.id());
}"""
READ_EDGES = """() => {
    const names = [...document.querySelectorAll('.node')].map(node => node.textContent);
    const nodes = graph._cyreg.cy.nodes().toArray();
    return graph._cyreg.cy.edges().map(edge => edge.connectedNodes().map(node => names[nodes.indexOf(node)]));
}"""


@pytest.fixture(scope="module")
def wide_result(tmp_path_factory):
    """Scored pairs with a value, customers and many groups, which have more columns than any screen has room for."""
    options = {
        "basket_columns": "order_id",
        "item_column": "product",
        "group_by": "date",
        "value_column": "quantity",
        "distinct_column": "customer",
    }
    pairs = fimjob.pairs(ORDERS, min_count=7, **options)
    return fimjob.score(pairs, ORDERS, output=tmp_path_factory.mktemp("wide"), **options)


def test_a_page_with_many_columns_and_groups_cuts_nothing_off(open_report, wide_result, is_phone):
    page = open_report(wide_result, phone=is_phone)
    assert_nothing_is_cut_off(page)
    assert len(get_texts(page, "#groups tr:first-child th")) == 1 + (2 if is_phone else 8)
    # Every measure that has no column is in the expanded row, and gets a column when the table is sorted by it.
    page.click(".count >> nth=0")
    titles = get_texts(page, ".tabulator-col.number") + [
        text.split(":")[0] for text in get_texts(page, ".sentence small")
    ]
    assert titles == get_texts(page, "#sort option")[4:]
    page.select_option("#sort", label=titles[-1])
    assert get_texts(page, ".tabulator-col.number")[-1] == f"{titles[-1]} ▲"
    assert_nothing_is_cut_off(page)


def test_long_words_are_not_broken(open_report, tmp_path, is_phone):
    names = ["WORCESTERSHIRE SAUCE", "Erdbeermarmelade extra", "SCANDINAVIAN RETROSPOT TINS"]
    baskets = [names] * 5 + [names[:2]] * 3 + [["tea"]] * 9
    rules = fimjob.rules(baskets, min_count=2, min_confidence=0, output=tmp_path / "out")
    assert_nothing_is_cut_off(open_report(rules, phone=is_phone))


def test_the_page_shows_no_raw_name_and_each_glossary_entry_is_its_own(open_report, wide_result):
    page = open_report(wide_result, "-n", "100")
    assert "On this page" in page.text_content("#intro")
    page.click("#more > summary")
    page.click(".count >> nth=0")
    assert not re.findall(r"\w+_\w+|mined|NaN|undefined", page.inner_text("body"))
    descriptions = get_texts(page, "#glossary dd")
    assert len(set(descriptions)) == len(descriptions)
    assert not any(description.startswith("The same") for description in descriptions)


def test_no_edge_passes_behind_an_unrelated_node(open_report, tmp_path, is_phone):
    pairs = fimjob.pairs(ORDERS, basket_columns="order_id", item_column="product", min_count=20, output=tmp_path / "a")
    names = ["tea", "a name that is long enough to wrap twice", "jam", "wholemeal bread", "oil"]
    clique = fimjob.pairs([names], min_count=1, output=tmp_path / "b")
    for result in (pairs, clique):
        page = open_report(result, phone=is_phone)
        assert page.evaluate(FIND_OCCLUDED_EDGES) == []
        assert page.evaluate("graph._cyreg.cy.edges().some(edge => edge.segmentPoints())")


def test_an_itemset_of_three_is_drawn_with_all_three_sides(open_report, tmp_path, is_phone):
    triples = [["gin", "tonic", "lime"], ["tea", "milk", "jam"]]
    itemsets = fimjob.itemsets(triples * 2, min_count=2, kind="maximal", output=tmp_path / "out")
    edges = open_report(itemsets, phone=is_phone).evaluate(READ_EDGES)
    expected = [pair for triple in triples for pair in itertools.combinations(triple, 2)]
    assert sorted(map(sorted, edges)) == sorted(map(sorted, expected))
