import pytest

from benchmarks.harness.text_digest import digest_fimi


@pytest.fixture
def digest(tmp_path):
    def digest_text(text):
        (tmp_path / "rows.txt").write_text(text)
        return digest_fimi(tmp_path / "rows.txt")

    return digest_text


def test_a_text_digest_ignores_order_and_the_direction_in_which_a_rule_is_written(digest):
    assert digest("0 5 (3)\n7 (4)\n") == digest("7 (4)\n5 0 (3)\n")
    assert digest("1 5 => 9 (3)\n") == digest("9 <- 5 1 (3)\n")


def test_different_rows_have_different_text_digests(digest):
    texts = ["0 5 (3)\n", "5 (3)\n", "0 3 (5)\n", "0 5 (4)\n", "0 => 5 (3)\n", "5 => 0 (3)\n", "50 (3)\n"]
    texts += ["1 2 (3)\n4 (3)\n", "1 (3)\n2 4 (3)\n"]
    assert len(set(map(digest, texts))) == len(texts)
