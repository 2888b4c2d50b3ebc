"""Converts files and Python objects to blocks of baskets. The classes in `readers/` combine the subpackages."""
