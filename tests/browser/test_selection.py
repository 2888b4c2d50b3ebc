"""One selection drives the findings, the table, the network and the charts."""

import itertools

from tests.browser.page_actions import (
    download_rows,
    get_texts,
    group_by_finding,
    read_table,
    select_item,
    set_bound,
    wait_for_render,
)


def test_selecting_an_item_filters_every_view_and_makes_it_the_antecedent(open_report, cafe):
    page = open_report(cafe)
    select_item(page, "coffee")
    assert {row[0] for row in read_table(page)} == {"Coffee"}
    assert ["Coffee", "Toast", "90", "18%", "1.80×", "+40", "9%", "90%"] in read_table(page)
    assert get_texts(page, ".card .lead")[0] == "Of the 500 baskets with Coffee, 90 (18%) also had Toast."
    assert sorted(get_texts(page, ".node")) == ["Bread", "Coffee", "Toast", "champagne", "ham"]
    assert get_texts(page, "#partners .caption")[:2] == ["Toast18%, usually 10%", "Bread10%, usually 40%"]
    select_item(page, "Bread", "with")
    assert [row[:2] for row in read_table(page)] == [["Coffee", "Bread"]]


def test_search_matches_whole_words_and_accepts_commas(open_report, cafe):
    page = open_report(cafe)
    page.fill("#with-ts-control", "ham")
    assert get_texts(page, "#with-ts-dropdown .option") == ["ham"]
    page.fill("#with-ts-control", "0.8")
    assert "Filter by numbers" in page.text_content("#with-ts-dropdown")
    select_item(page, "Coffee, Toast")
    assert [row[:2] for row in read_table(page)] == [["Coffee", "Toast"]]
    page.click("#clear")
    wait_for_render(page)
    select_item(page, "Tea, green")
    assert [row[:2] for row in read_table(page)] == [["Tea, green", "Cake"]]


def test_ranges_size_side_and_exclusion_leave_exactly_the_rows_that_pass(open_report, rules):
    page = open_report(rules)
    select_item(page, "Bread")
    page.select_option("#side", "0")
    set_bound(page, "min.confidence", 62.5)
    set_bound(page, "max.lift", 12)
    set_bound(page, "min.length", 3)
    select_item(page, "Milk", "without")
    expected = [
        row
        for row in rules
        if "Bread" in row["antecedent_names"] and len(row["antecedent"]) == 2
        if row["confidence"] >= 0.625 and row["lift"] <= 12
        if "Milk" not in row["antecedent_names"] + row["consequent_names"]
    ]
    assert sorted(float(row["Against all baskets (lift)"]) for row in download_rows(page)) == sorted(
        row["lift"] for row in expected
    )
    assert page.text_content("#selected").startswith(f"{len(expected)} of {len(rules)} rules: with Bread")
    assert page.evaluate(
        "Chart.getChart(document.querySelector('#scatter canvas')).data.datasets[0].data.length"
    ) == len(expected)
    assert set(get_texts(page, ".node")) <= {
        name for row in expected for name in row["antecedent_names"] + row["consequent_names"]
    }
    set_bound(page, "min.count", 9999)
    assert page.text_content("#selected").startswith("None of")
    assert page.locator("#rows:visible, #network:visible, .card").count() == 0


def test_back_forward_and_reloading_keep_the_controls_and_the_table_together(open_report, cafe):
    page = open_report(cafe)

    def get_page_state():
        wait_for_render(page)
        return (
            get_texts(page, "#with + .ts-wrapper .item"),
            page.input_value("[name='min.count']"),
            len(read_table(page)),
        )

    select_item(page, "Coffee")
    set_bound(page, "min.count", 50)
    page.goto("about:blank")
    page.go_back()
    assert get_page_state() == (["Coffee×"], "50", 2)
    page.go_back()
    assert get_page_state() == (["Coffee×"], "", 4)
    page.go_back()
    assert get_page_state() == ([], "", len(cafe))
    page.go_forward()
    page.reload()
    assert get_page_state() == (["Coffee×"], "", 4)


def test_the_table_sorts_paginates_and_starts_in_the_requested_order(open_report, rules):
    page = open_report(rules, "--sort-by", "count")
    counts = sorted((finding[0]["count"] for finding in group_by_finding(rules)), reverse=True)
    page.click("[data-page=next]")
    assert [int(row[2]) for row in read_table(page)] == counts[15:30]
    page.click(".tabulator-col button:has-text('Conviction')")
    assert read_table(page)[0][-1].startswith("∞")


def test_the_sort_order_survives_a_reload(open_report, rules, is_phone):
    page = open_report(rules, phone=is_phone)
    for _ in range(2):
        page.click("#sort-count")
    table = read_table(page)
    page.reload()
    wait_for_render(page)
    assert read_table(page) == table
    counts = sorted(finding[0]["count"] for finding in group_by_finding(rules))
    assert list(map(int, get_texts(page, "#table .count"))) == counts[: len(table)]
    assert page.text_content("#sort-count") == "Baskets ▲"


def test_a_share_is_typed_as_a_percentage_or_as_a_fraction(open_report, rules, is_phone):
    page = open_report(rules, phone=is_phone)
    for text, bound in (("0.8", 0.8), ("80", 0.8), ("80%", 0.8), ("0,8", 0.8), ("0.8%", 0.008)):
        set_bound(page, "min.confidence", text)
        expected_count = sum(row["confidence"] >= bound for row in rules)
        assert page.text_content("#selected").startswith(
            f"{expected_count} of {len(rules)} rules: “How often” at least {100 * bound:g}%"
        )


def test_the_graph_states_its_scope_includes_top_items_and_describes_each_edge_on_hover(open_report, rules):
    page = open_report(rules)
    assert "of the selection's" in page.text_content("#network-scope")
    assert rules.summary["topItems"][0]["name"] in get_texts(page, ".node")
    boxes = page.locator(".node").evaluate_all("nodes => nodes.map(node => node.getBoundingClientRect().toJSON())")
    for a, b in itertools.combinations(boxes, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    select_item(page, "Butter")
    page.locator("#link").scroll_into_view_if_needed()
    page.locator("#graph").scroll_into_view_if_needed()
    links = page.evaluate("""() => graph._cyreg.cy.edges().map(edge => ({
        ...edge.renderedMidpoint(),
        ends: [edge.source(), edge.target()].map(end => [...itemsByValue.values()][end.id().slice(4)].name)}))""")
    assert len(links) > 1
    # A narrow window shrinks the picture.
    for scale in (1, 0.8):
        page.mouse.move(0, 0)
        page.locator("#stage").evaluate("(stage, scale) => stage.style.setProperty('--on-screen', scale)", scale)
        graph_rect = page.evaluate("graph.getBoundingClientRect().toJSON()")
        for link in reversed(links):
            page.mouse.move(graph_rect["x"] + scale * link["x"], graph_rect["y"] + scale * link["y"] + 2, steps=2)
            assert get_texts(page, "#link b") == link["ends"]
