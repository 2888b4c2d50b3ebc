from tests.io.input.conftest import read_input, write_file

__all__ = ["read_input", "write_file"]
