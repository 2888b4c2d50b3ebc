"""One reader class for each layout. A reader converts a table's batches to baskets or order lines."""

from fimjob.io.input.readers.base import LayoutReader
from fimjob.io.input.readers.basket_rows import AttributesReader, BasketsReader, ListReader, OneHotReader
from fimjob.io.input.readers.order_lines import LongReader
from fimjob.spec.input import Layout

READER_BY_LAYOUT: dict[Layout, type[LayoutReader]] = {
    "attributes": AttributesReader,
    "baskets": BasketsReader,
    "list": ListReader,
    "long": LongReader,
    "one-hot": OneHotReader,
}
