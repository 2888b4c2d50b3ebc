"""`baseline`: compares the counts of each row in two sets of baskets.

`sides.py` splits the baskets, `union.py` merges the rows that were mined on each side, `baseline.py` counts them in the
baseline, and `change.py` tests each difference.
"""
