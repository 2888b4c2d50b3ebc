"""The strongest associations as a small graph, laid out for reading."""

import itertools
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fimjob.report.rows import Item, Row

Links = dict[tuple[Item, Item], Row]

_MAX_ITEMS = 42
_MAX_LINKS = 60
_STEPS = 400


def select_strongest_links(rows: Iterable[Row]) -> Links:
    """Links between items, each with the first row that makes it, for as many rows as fit a readable picture."""
    links: Links = {}
    for row in rows:
        pairs = itertools.product(*row.sides) if len(row.sides) == 2 else itertools.combinations(row.sides[0], 2)
        for a, b in itertools.islice(pairs, _MAX_LINKS):
            fits = len(links) < _MAX_LINKS and len({a, b}.union(*links)) <= _MAX_ITEMS
            if fits and (b, a) not in links:
                links.setdefault((a, b), row)
        if len(links) == _MAX_LINKS:
            break
    return links


def compute_layout(links: Links) -> dict[Item, NDArray[np.float64]]:
    """Compute a force-directed layout. Items repel, links attract, and gravity keeps components close.

    Repulsion is steep and attraction is divided by degree, so that labels in a dense cluster stay readable.
    """
    items = list(dict.fromkeys(itertools.chain(*links)))
    linked = np.array([[(a, b) in links or (b, a) in links for b in items] for a in items])
    degrees = linked.sum(axis=1)
    springs = linked / np.minimum.outer(degrees, degrees)
    points = np.random.default_rng(0).normal(size=(len(items), 2))
    for step in np.geomspace(1, 0.005, _STEPS):
        displacements = points[:, None] - points[None]
        distances = np.maximum(np.linalg.norm(displacements, axis=2), 0.01)
        force_factors = 0.6 / distances**4 + 0.1 / distances**2 - 0.7 * springs * distances
        forces = (displacements * force_factors[..., None]).sum(axis=1) - 0.3 * points
        points += forces * step / np.maximum(np.linalg.norm(forces, axis=1, keepdims=True), 1)
    return dict(zip(items, points, strict=True))
