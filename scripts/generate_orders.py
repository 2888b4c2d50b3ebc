"""Writes examples/orders.csv and products.csv: seeded order lines of an imaginary grocery chain, and its products.

Orders mix shopping lists, which make the associations, with products picked by popularity. Like a real export, the
file also has returns (a negative quantity) and a few wholesale orders. Each store has a speciality, and two customers
buy most of the sushi. Honey tends to follow tea within a week, and chocolate sells with eggs only in March.
"""

import csv
import datetime
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

ORDERS = 3000
CUSTOMERS = 600
LISTS = [
    ["Bread", "Butter", "Strawberry jam", "Cheddar", "Ham"],
    ["Milk", "Cornflakes", "Bananas", "Oats"],
    ["Spaghetti", "Tomato sauce", "Parmesan", "Basil", "Red wine"],
    ["Coffee beans", "Coffee filters", "Milk", "Biscuits"],
    ["Tortilla chips", "Salsa", "Avocados", "Limes", "Beer"],
    ["Flour", "Sugar", "Eggs", "Butter", "Baking powder"],
    ["Burger patties", "Burger buns", "Ketchup", "Cheddar", "Beer"],
    ["Rice", "Curry paste", "Coconut milk", "Chicken"],
    ["Nappies", "Baby wipes", "Baby food"],
    ["Gin", "Tonic water", "Limes"],
    ["Sushi rice", "Nori", "Wasabi", "Soy sauce"],
    ["Birthday candles", "Balloons", "Chocolate cake"],
]
STAPLES = ["Milk", "Bread", "Eggs", "Bananas", "Apples", "Yoghurt", "Potatoes", "Onions", "Orange juice", "Tomatoes"]
OTHERS = ["Toilet paper", "Carrots", "Tea", "Chocolate", "Soap", "Olive oil", "Crème fraîche", "Honey", "Batteries"]
PRODUCTS = list(dict.fromkeys([*STAPLES, *OTHERS, *(product for products in LISTS for product in products)]))
# The price of each product in cents, by department and category.
SHELVES = {
    "Fresh": {
        "Dairy": {"Milk": 119, "Yoghurt": 89, "Butter": 249, "Crème fraîche": 139, "Eggs": 279},
        "Cheese": {"Cheddar": 349, "Parmesan": 479},
        "Bakery": {"Bread": 189, "Burger buns": 159, "Chocolate cake": 899},
        "Fruit": {"Bananas": 129, "Apples": 219, "Avocados": 259, "Limes": 99},
        "Vegetables": {"Potatoes": 199, "Onions": 109, "Tomatoes": 229, "Carrots": 95, "Basil": 149},
        "Meat": {"Ham": 269, "Burger patties": 549, "Chicken": 699},
    },
    "Pantry": {
        "Breakfast": {"Cornflakes": 239, "Oats": 115, "Strawberry jam": 209, "Honey": 429},
        "Italian": {"Spaghetti": 125, "Tomato sauce": 175, "Olive oil": 749},
        "Asian": {"Rice": 185, "Curry paste": 245, "Coconut milk": 165, "Soy sauce": 225},
        "Sushi": {"Sushi rice": 299, "Nori": 329, "Wasabi": 275},
        "Baking": {"Flour": 85, "Sugar": 105, "Baking powder": 69},
        "Snacks": {"Biscuits": 145, "Chocolate": 169, "Tortilla chips": 179},
        "Sauces": {"Salsa": 215, "Ketchup": 195},
    },
    "Drinks": {
        "Hot drinks": {"Coffee beans": 949, "Coffee filters": 135, "Tea": 235},
        "Soft drinks": {"Orange juice": 255, "Tonic water": 155},
        "Alcohol": {"Red wine": 849, "Beer": 599, "Gin": 1899},
    },
    "Home": {
        "Household": {"Toilet paper": 399, "Soap": 149, "Batteries": 499},
        "Baby": {"Nappies": 1099, "Baby wipes": 189, "Baby food": 139},
        "Party": {"Birthday candles": 129, "Balloons": 199},
    },
}
CATALOGUE = {
    product: (category, department, Decimal(cents).scaleb(-2))
    for department, categories in SHELVES.items()
    for category, prices in categories.items()
    for product, cents in prices.items()
}
SPECIALITIES = {"Centre": "Coffee beans", "Harbour": "Gin", "Suburb": "Nappies"}
SEQUENCE = ("Tea", "Honey")
SEASONAL_PAIR = {"Chocolate", "Eggs"}


def sample_index(rng: random.Random, choice_count: int) -> int:
    """Sample an index below `choice_count`, with lower indices more likely."""
    return rng.choices(range(choice_count), [1 / (rank + 3) for rank in range(choice_count)])[0]


def generate_basket(rng: random.Random) -> list[str]:
    """Generate the products of one order."""
    if rng.random() < 0.003:
        return [product for product in PRODUCTS if rng.random() < 0.8]
    products = [PRODUCTS[sample_index(rng, len(PRODUCTS))] for _ in range(1 + sample_index(rng, 4))]
    while rng.random() < 0.45:
        products += [
            product
            for index, product in enumerate(LISTS[sample_index(rng, len(LISTS))])
            if rng.random() < 0.95 - 0.14 * index
        ]
    return list(dict.fromkeys(products))


def sample_store_and_customer(rng: random.Random, products: list[str]) -> tuple[str, str]:
    """Sample the store and the customer of an order."""
    weights = [6 if speciality in products else 1 for speciality in SPECIALITIES.values()]
    customers = 2 if "Nori" in products and rng.random() < 0.9 else CUSTOMERS
    return rng.choices(list(SPECIALITIES), weights)[0], f"C{1 + rng.randrange(customers):03}"


def get_sku(product: str) -> int:
    return 101 + PRODUCTS.index(product)


@dataclass
class Order:
    """An order without its id and date, which follow from its index."""

    quantities: dict[str, int]
    store: str
    customer: str


def get_date(order_index: int) -> datetime.date:
    return datetime.date(2026, 1, 1) + datetime.timedelta(days=order_index * 90 // ORDERS)


def generate_orders() -> Iterator[Order]:
    rng = random.Random(1)
    buyer_rng = random.Random(2)
    for _ in range(ORDERS):
        sign = -1 if rng.random() < 0.03 else 1
        products = generate_basket(rng)
        quantities = {product: sign * (1 + sample_index(rng, 4)) for product in products}
        yield Order(quantities, *sample_store_and_customer(buyer_rng, products))


def add_seasonal_pair(orders: list[Order]) -> None:
    """Swap each order with both products of `SEASONAL_PAIR` into March, in exchange for one with neither."""
    early = [index for index in range(ORDERS) if get_date(index).month < 3]
    sources = [index for index in early if orders[index].quantities.keys() >= SEASONAL_PAIR]
    candidates = [index for index in range(len(early), ORDERS) if SEASONAL_PAIR.isdisjoint(orders[index].quantities)]
    for source, target in zip(sources, random.Random(3).sample(candidates, len(sources)), strict=True):
        orders[source], orders[target] = orders[target], orders[source]


def add_sequence(orders: list[Order]) -> None:
    """Assign most orders with the second product of `SEQUENCE` to a customer who bought the first 1 to 7 days ago."""
    rng = random.Random(4)
    first, second = SEQUENCE
    purchase_dates: dict[str, datetime.date] = {}
    for index, order in enumerate(orders):
        if "Nori" in order.quantities:  # These orders keep their two regular customers.
            continue
        date = get_date(index)
        customers = [customer for customer, bought in purchase_dates.items() if 1 <= (date - bought).days <= 7]
        if second in order.quantities and customers and rng.random() < 0.8:
            order.customer = rng.choice(customers)
            del purchase_dates[order.customer]
        if first in order.quantities:
            purchase_dates[order.customer] = date


def generate_order_lines() -> Iterator[list[object]]:
    orders = list(generate_orders())
    add_seasonal_pair(orders)
    add_sequence(orders)
    for index, order in enumerate(orders):
        for product, quantity in order.quantities.items():
            revenue = quantity * CATALOGUE[product][2]
            line = [get_sku(product), product, quantity, revenue]
            yield [10001 + index, get_date(index), *line, order.store, order.customer]


def write_csv(name: str, header: str, rows: Iterable[list[object]]) -> None:
    with (Path(__file__).parents[1] / "examples" / name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(), *rows])


def main() -> None:
    write_csv("orders.csv", "order_id date sku product quantity revenue store customer", generate_order_lines())
    products = ([get_sku(product), product, *CATALOGUE[product]] for product in PRODUCTS)
    write_csv("products.csv", "sku product category department price", products)


if __name__ == "__main__":
    main()
