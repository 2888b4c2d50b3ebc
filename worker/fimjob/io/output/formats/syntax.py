"""The names and conventions that the writers and the readers of results share."""

from fimjob.errors import InvalidInput

TEXT_SUFFIXES = (".csv", ".jsonl", ".txt")
SUFFIXES = (".parquet", ".arrow", ".xlsx", *TEXT_SUFFIXES)
# These formats keep the summary in the file itself.
FOOTER_SUFFIXES = (".parquet", ".arrow")
# These suffixes imply a single file, so they are rejected instead of naming a Parquet directory.
_UNSUPPORTED_SUFFIXES = (".gz", ".zst", ".zip", ".tsv", ".json", ".ndjson", ".xls", ".dat", ".feather", ".html")

# A CSV cell that starts like this gets a guarding apostrophe. Its own apostrophes match too, so it can be undone.
FORMULA = r"'*(?:[\t\r]|[ \n]*[=+\-@＝＋－＠])"
ARROW = "=>"
# JSON has no infinity, and many readers refuse a number that overflows to it. No finite measure comes near this one.
JSON_INFINITY = 1e308
SUMMARY_KEY = "fimjob.summary"


def get_file_suffix(path: str) -> str | None:
    """Return the entry of `SUFFIXES` that `path` ends with, or None for a directory."""
    if path.lower().endswith(_UNSUPPORTED_SUFFIXES):
        raise InvalidInput(f"a result is a directory, or a file that ends in {', '.join(SUFFIXES)}; {path} is neither")
    return next((suffix for suffix in SUFFIXES if path.lower().endswith(suffix)), None)
