import json

import pytest

import fimjob
from fimjob.spec.loading.changes import parse_changes, with_changes

BASE = {"spec": {"itemsets": {"minCount": 2}, "volumes": [{"mountPath": "/data"}]}}


@pytest.mark.parametrize(
    ("setting", "spec"),
    [
        ("output.path=2024-03-31", {"output": {"path": "2024-03-31"}}),
        ("spec.input.path=a: b #1", {"input": {"path": "a: b #1"}}),
        ("input.path=[a, b]", {"input": {"path": ["a", "b"]}}),
        ("input.where=[day >= today-90d]", {"input": {"where": ["day >= today-90d"]}}),
        ("itemsets={minSupport: 1%}", {"itemsets": {"minSupport": "1%"}}),
        ("itemsets.minCount=", {"itemsets": {}}),
        ("suspend=true", {"suspend": True}),
        ("workers.cpu=0.5", {"workers": {"cpu": 0.5}}),
        ("volumes.0.claimName=7", {"volumes": [{"mountPath": "/data", "claimName": "7"}]}),
        ("pod.labels.example.com/tier=1", {"pod": {"labels": {"example.com/tier": "1"}}}),
    ],
)
def test_a_value_takes_the_type_of_its_field(setting, spec):
    assert with_changes(BASE, parse_changes([setting])) == {"spec": BASE["spec"] | spec}


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("output.path", "FIELD=VALUE"),
        ("output.pth=x", "spec.output has no field 'pth'; did you mean path"),
        ("metadata.uid=x", "metadata has no field"),
        ("threads.most=1", "spec.threads has no field"),
        ("volumes.3.claimName=x", "no such list entry"),
        ("pod.env.0={name: A}", "no such list entry"),
        ("input.where=[a", "not valid YAML"),
    ],
)
def test_an_invalid_change_is_rejected(setting, expected_message):
    with pytest.raises(fimjob.InvalidInput, match=expected_message):
        with_changes(BASE, parse_changes([setting]))


def test_run_takes_changes_and_prune_keeps_the_latest_results_and_all_else(tmp_path, run_command, monkeypatch):
    monkeypatch.setattr("fimjob.runtime.process.prepare_process", lambda job, listener: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.dat").write_text("1 2\n1 2\n1\n")
    manifest = {"apiVersion": "fimjob.dev/v1alpha1", "kind": "FIMJob", "spec": {"itemsets": {"minCount": 2}}}
    (tmp_path / "job.yaml").write_text(json.dumps(manifest))
    for name in ("1-by-hand", "2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04"):
        changes = ("input.path=in.dat", "itemsets.minCount=3", f"output.path=all/{name}")
        assert run_command("run", "job.yaml", *(f"--set={change}" for change in changes)).exit_code == 0
    (tmp_path / "all/2024-01-02/notes.txt").write_text("mine")
    (tmp_path / "all/2024-01-05/_work").mkdir(parents=True)
    (tmp_path / "all/2024-01-06.txt").write_text("mine")

    assert run_command("prune", "all", "--keep=2").stderr.count("Removed") == 2
    assert not (tmp_path / "all/2024-01-01").exists()
    assert [path.name for path in (tmp_path / "all/2024-01-02").iterdir()] == ["notes.txt"]
    assert [len(fimjob.open(f"all/{name}")) for name in ("1-by-hand", "2024-01-03", "2024-01-04")] == [1, 1, 1]
