"""One module or subpackage for each input format.

To add a format, write an `InputTable` for it here, as jsonl.py does. Add it to `Format` in spec/input.py, and to
`_SIGNATURES` and `open_table` in opening.py.
"""
