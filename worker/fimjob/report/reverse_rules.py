"""Merges each rule with its reverse, so that `show` prints one row for each finding."""

from collections import defaultdict

import pyarrow as pa

from fimjob.report.rows import to_rows

# The columns whose values depend on a rule's direction, and which a merged row shows for both directions.
_DIRECTED_COLUMNS = ("confidence", "change", "trend")


def merge_reverse_rules(rules: pa.Table) -> pa.Table:
    """Drop each of the `rules` whose reverse precedes it, and add its values to that row as `reverse_*` columns.

    A column between the sides marks each merged row with ⇄. Without any such row, `rules` is returned unchanged.
    """
    findings: list[list[int]] = []
    # A scored rule may occur several times, and each occurrence is merged with at most one reverse.
    unmatched: defaultdict[object, list[list[int]]] = defaultdict(list)
    for index, row in enumerate(to_rows(rules)):
        antecedent, consequent = map(frozenset, row.sides)
        if matches := unmatched[row.group, consequent, antecedent]:
            matches.pop(0).append(index)
        else:
            findings.append([index])
            unmatched[row.group, antecedent, consequent].append(findings[-1])
    if len(findings) == len(rules):
        return rules
    merged = rules.take([indices[0] for indices in findings])
    reverses = rules.take(pa.array([indices[1] if indices[1:] else None for indices in findings]))
    for name in _DIRECTED_COLUMNS:
        if name in rules.column_names and f"reverse_{name}" not in rules.column_names:
            merged = merged.add_column(merged.column_names.index(name) + 1, f"reverse_{name}", reverses[name])
    arrows = pa.array(["⇄" if indices[1:] else "→" for indices in findings])
    return merged.add_column(merged.column_names.index("consequent"), "", arrows)
