"""The options of the jobs that recommend from given rules, and that evaluate those recommendations."""

from typing import Annotated

from msgspec import Meta

from fimjob.spec.mining import Positive
from fimjob.spec.model import Model

# kubectl and Helm read YAML 1.1, in which a bare `n` is the boolean false, so they send that key under this name.
N_FROM_KUBECTL = "false"


class Recommend(Model, frozen=True):
    """Give each basket the best consequents of given rules that it does not hold yet."""

    rules: Annotated[Annotated[str, Meta(min_length=1)] | None, Meta(description="The result of a rules job.")] = None
    n: Annotated[Positive, Meta(description="The most recommendations for one basket.")] = 5
    by: Annotated[
        str | None,
        Meta(
            description="The column that ranks the rules. The default is the `sort_by` of their job, else confidence."
        ),
    ] = None
    fill_popular: Annotated[
        bool, Meta(description="Fill a basket's `n` rows with the most frequent items of the rules' own data.")
    ] = False
    allow_repeats: Annotated[
        bool | None,
        Meta(description="Also recommend items that the basket has. That is the default for rules with a window."),
    ] = None


class Evaluate(Recommend, frozen=True):
    """Measure how often given rules recommend an item that was hidden from a basket, beside the most popular items."""

    n: Annotated[Positive, Meta(description="The most recommendations for one basket.")] = 10


# The kinds of job that match baskets against given rules.
MATCHING_KINDS = {"recommend": Recommend, "evaluate": Evaluate}
