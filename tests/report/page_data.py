"""Reads the data in a report without a browser."""

import json
import re


def read_page_data(path):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', path.read_text())[1])


def read_page_rows(path):
    """Return each row as (group, item values of each side, {column: number})."""
    data = read_page_data(path)
    return [
        (group, [[part["items"][index][0] for index in side] for side in sides], dict(zip(names, numbers, strict=True)))
        for names in [data["metadata"]["columns"]]
        for part in data["parts"]
        for group, sides, numbers in part["rows"]
    ]
