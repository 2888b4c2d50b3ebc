import inspect
import sys
from pathlib import Path

import msgspec
import pytest

import fimjob
from fimjob.errors import InvalidInput
from fimjob.spec.job import INPUT_ROWS_OPTIONS, JOB_KINDS
from fimjob.spec.loading import manifest
from fimjob.spec.loading.options import get_options
from fimjob.spec.option_names import format_option_names
from fimjob.spec.quantity import parse_cpu, parse_memory
from fimjob.spec.summary import compute_identity, describe_job

pytestmark = pytest.mark.usefixtures("in_empty_directory")

MANIFEST_HEADER = "apiVersion: fimjob.dev/v1alpha1\nkind: FIMJob\n"
ITEMSETS = {"itemsets": {"minCount": 2}}


@pytest.mark.parametrize("kind", JOB_KINDS)
def test_python_takes_exactly_the_models_options_with_its_defaults(kind):
    function = getattr(fimjob, kind)
    parameters = dict(inspect.signature(function).parameters)
    del parameters["data"]
    parameters.pop(INPUT_ROWS_OPTIONS.get(kind), None)
    defaults = {name: msgspec.NODEFAULT if p.default is p.empty else p.default for name, p in parameters.items()}
    assert defaults == {name: option.field.default for name, option in get_options(kind).items()}
    for name, option in get_options(kind).items():
        assert option.description, name
        assert f"{name}: {option.description}" in function.__doc__


@pytest.mark.parametrize(
    ("quantity", "size"),
    [("512Mi", 512 << 20), ("1.5Gi", 3 << 29), ("2G", 2 * 10**9), ("4GiB", 4 << 30), ("1e9", 10**9), (1000, 1000)],
)
def test_memory_is_read_as_kubernetes_reads_it(quantity, size):
    assert parse_memory(quantity) == size


@pytest.mark.parametrize("quantity", ["", "lots", "512m", "-1Gi", "0", "1Xi"])
def test_an_invalid_memory_quantity_is_rejected(quantity):
    with pytest.raises(InvalidInput, match="such as 512Mi"):
        parse_memory(quantity)


def test_cpu_is_cores_or_thousandths():
    assert [parse_cpu(quantity) for quantity in ("500m", 2, "1.5")] == [0.5, 2, 1.5]
    with pytest.raises(InvalidInput):
        parse_cpu("0")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "exactly one of itemsets, pairs and rules"),
        ({**ITEMSETS, "pairs": {"minCount": 2}}, "exactly one of"),
        (None, "spec must be a mapping"),
        ({"itemsets": {"minSuport": 0.1}}, "spec.itemsets has no field 'minSuport'; did you mean minSupport?"),
        ({"itemsets": {"minCount": 0}}, "spec.itemsets.minCount must be a whole number that is at least 1, not 0"),
        ({"itemsets": {"minCount": 1, "include": [1.5]}}, "each of spec.itemsets.include must be"),
        ({**ITEMSETS, "output": {"path": "caf\udce9"}}, "not valid UTF-8"),
        ({"pairs": {}}, "a threshold is missing"),
        ({"itemsets": {"kind": "maximal", "topK": 3}}, "maximal itemsets need a threshold"),
        ({"rules": {"sortBy": "lift", "topK": 3}}, "by lift needs a threshold"),
        ({"rules": {"minCount": 1}}, "minConfidence is required"),
        ({**ITEMSETS, "beta": 2}, "spec.beta must be a number that is above 0 and at most 1, not 2"),
        ({**ITEMSETS, "workers": {"memory": "lots"}}, "workers.memory must be an amount"),
        ({**ITEMSETS, "volumes": [{"claimName": "a"}]}, "spec.volumes.mountPath is required"),
        ({**ITEMSETS, "pod": {"labels": {"a": 1}}}, "spec.pod.labels is not valid"),
    ],
)
def test_a_spec_error_uses_manifest_field_names(spec, message):
    with pytest.raises(InvalidInput) as error:
        manifest.from_spec(spec)
    assert message in str(error.value)


def test_the_job_is_found_among_other_objects_and_beside_its_status():
    Path("job.yaml").write_text(
        f"kind: ConfigMap\n---\n{MANIFEST_HEADER}spec: {{pairs: {{minSupport: 1%}}}}\nstatus: {{a: 1}}\n"
    )
    assert manifest.load_job("job.yaml").pairs.support == 0.01


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read job.yaml"),
        ("a: [", "not valid YAML"),
        ("kind: Job", "holds 0"),
        ("kind: FIMJob\napiVersion: v9", "apiVersion must be"),
        (f"{MANIFEST_HEADER}sepc: {{}}", "did you mean spec?"),
    ],
)
def test_a_file_that_is_no_manifest_is_rejected(text, message):
    if text:
        Path("job.yaml").write_text(text)
    with pytest.raises(InvalidInput) as error:
        manifest.load_job("job.yaml")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("interface", "expected"),
    [
        ("cli", "--memory: --basket-column a --basket-column 'b c' --item-column 3, not `other`"),
        ("manifest", 'workers.memory: basketColumns: ["a", "b c"], itemColumn: 3, not `other`'),
        ("python", 'memory: basket_columns=["a", "b c"], item_column=3, not `other`'),
    ],
)
def test_a_message_names_options_as_the_interface_does(interface, expected):
    text = "`memory`: `basket_columns=a` `basket_columns=b c` `item_column=3`, not `other`"
    assert format_option_names(text, interface) == (expected.replace("'", '"') if sys.platform == "win32" else expected)


def test_a_summary_holds_no_pod_settings():
    pod = {"env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": "hunter2"}], "annotations": {"token": "hunter2"}}
    described = describe_job(
        manifest.from_spec({**ITEMSETS, "input": {"path": "s3://bucket/me@home/?.csv"}, "pod": pod})
    )
    assert described == {**ITEMSETS, "input": {"path": "s3://bucket/me@home/?.csv"}}


@pytest.mark.parametrize(
    "url", ["s3://key:hunter2@bucket/a", "s3://key:hunter2/x@bucket", "gs://b/a?Signature=hunter2"]
)
def test_a_url_with_a_credential_is_rejected_without_being_repeated(url):
    for spec in ({"input": {"path": ["a", url]}}, {"output": {"path": url}}, {"workDir": url}):
        with pytest.raises(InvalidInput, match="environment variables") as error:
            manifest.from_spec(ITEMSETS | spec)
        assert "hunter2" not in str(error.value)


def test_identity_depends_only_on_options_that_affect_the_rows():
    def compute_digest(spec, fingerprint="files"):
        return compute_identity(manifest.from_spec(spec), fingerprint)

    assert compute_digest(ITEMSETS) == compute_digest(
        {**ITEMSETS, "beta": 0.5, "threads": 3, "suspend": True, "output": {"overwrite": True}}
    )
    other_specs = [
        {"itemsets": {"minCount": 3}},
        {"pairs": {"minCount": 2}},
        {**ITEMSETS, "input": {"maxBasketSize": 9}},
    ]
    assert (
        len({compute_digest(ITEMSETS), compute_digest(ITEMSETS, "newer files"), *map(compute_digest, other_specs)}) == 5
    )
    assert compute_digest(ITEMSETS, None) is None
