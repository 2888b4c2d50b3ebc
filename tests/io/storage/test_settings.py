"""Configuration of the object store client. Every endpoint that a client could contact is a loopback mock."""

import hashlib
import json
import os
import subprocess
import sys
from datetime import timedelta

import deltalake
import pyarrow as pa
import pytest

import fimjob
from fimjob.errors import StorageError
from fimjob.io.input.files.listing import list_files
from fimjob.io.storage import open_directory
from fimjob.io.storage.aws import S3Settings
from fimjob.system.user_cache import get_user_cache
from tests import markers
from tests.io.storage.mock_store import MockStoreHandler, serve_mock_store, write_certificates

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A store with the object `a`, and a home directory without profiles. No keys are set."""
    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket/a").write_bytes(b"1")
    (tmp_path / ".aws").mkdir()
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "SERVICE_ACCOUNT", "SSL_CERT_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr("fimjob.io.storage.client.PROBE_TIMEOUT", timedelta(seconds=0.1))
    with serve_mock_store(tmp_path / "bucket") as server:
        for name in ("METADATA_ENDPOINT", "EC2_METADATA_SERVICE_ENDPOINT", "STS_ENDPOINT", "ENDPOINT_URL"):
            monkeypatch.setenv(f"AWS_{name}", server.url)
        for service in ("SSO", "SSO_OIDC", "STS"):
            monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", server.url)
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            monkeypatch.setenv(name, server.host)
        monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("XDG_CACHE_HOME", str(get_user_cache().parent))
        for name in ("HOME", "USERPROFILE", "APPDATA"):
            monkeypatch.setenv(name, str(tmp_path))
        yield server


@pytest.fixture
def keys(store, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "given")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")


@pytest.fixture
def tls_store(store, tmp_path, monkeypatch):
    """The same store behind a certificate of a private `authority`."""
    authority, certificate = write_certificates(tmp_path)
    with serve_mock_store(store.directory, certificate) as server:
        server.authority = str(authority)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


def read_object(scheme="s3"):
    return open_directory(f"{scheme}://bucket").read("a")


def get_signing_scopes(server):
    """Return the distinct (access key, region) pairs of the signed requests."""
    scopes = (header.split("Credential=")[1].split("/") for _, header in server.requests if "Credential=" in header)
    return list(dict.fromkeys((scope[0], scope[2]) for scope in scopes))


@pytest.mark.parametrize(("scheme", "hint"), [("s3", "AWS_ACCESS_KEY_ID"), ("gs", "GOOGLE_APPLICATION_CREDENTIALS")])
def test_missing_credentials_are_named_and_not_waited_for(store, monkeypatch, scheme, hint):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    with pytest.raises(StorageError, match=f"credentials were found. Set {hint}"):
        fimjob.pairs(f"{scheme}://bucket/deep/in.csv", min_count=1)
    assert 0 < len(store.requests) < 10


def test_a_disabled_metadata_service_is_not_queried_and_keys_set_later_apply(store, monkeypatch, request):
    with pytest.raises(StorageError, match="no AWS credentials"):
        read_object()
    assert not store.requests
    request.getfixturevalue("keys")
    assert read_object() == b"1"


@pytest.mark.parametrize(("scheme", "variable"), [("s3", "AWS_SKIP_SIGNATURE"), ("gs", "GOOGLE_SKIP_SIGNATURE")])
def test_a_public_bucket_needs_no_credentials(store, monkeypatch, scheme, variable):
    monkeypatch.setenv(variable, "true")
    assert read_object(scheme) == b"1"
    assert {(path.split("/")[1], header) for path, header in store.requests} == {("bucket", "")}


@markers.custom_certificate_authorities
def test_an_unknown_authority_is_named_until_a_bundle_holds_it(tls_store, keys, monkeypatch):
    with pytest.raises(StorageError, match=r"unknown certificate authority.*AWS_CA_BUNDLE"):
        read_object()
    monkeypatch.setenv("AWS_CA_BUNDLE", "/no/such.pem")
    with pytest.raises(StorageError, match=r"AWS_CA_BUNDLE names /no/such\.pem"):
        read_object()
    monkeypatch.setenv("AWS_CA_BUNDLE", tls_store.authority)
    assert read_object() == b"1"


def test_a_stalled_request_is_tried_again_after_the_timeout(store, keys, monkeypatch):
    monkeypatch.setenv("AWS_TIMEOUT", "300ms")
    store.stalls = 3
    assert (read_object(), store.stalls) == (b"1", 0)


def test_a_setting_that_is_not_valid_is_named(store, keys, monkeypatch):
    monkeypatch.setenv("AWS_TIMEOUT", "soon")
    with pytest.raises(StorageError, match=r"settings are not valid.*soon"):
        read_object()


def test_requests_go_through_the_proxy(store, keys, monkeypatch):
    with serve_mock_store(store.directory) as proxy:
        monkeypatch.setenv("AWS_PROXY_URL", proxy.url)
        assert read_object() == b"1"
    assert (proxy.requests[-1][0], store.requests) == (f"{store.url}/bucket/a", [])


def write_profile(home, header, **settings):
    with open(home / ".aws/config", "a") as file:
        print(f"[{header}]", *(f"{name} = {value}" for name, value in settings.items()), sep="\n", file=file)


def test_variables_override_a_named_profile_which_overrides_the_default(store, tmp_path, monkeypatch, request):
    write_profile(tmp_path, "default", aws_access_key_id="default", aws_secret_access_key="s", region="eu-west-1")
    write_profile(tmp_path, "profile team", aws_access_key_id="team", aws_secret_access_key="s")
    read_object()
    monkeypatch.setenv("AWS_PROFILE", "team")
    read_object()
    request.getfixturevalue("keys")
    read_object()
    assert get_signing_scopes(store) == [("default", "us-east-1"), ("team", "us-east-1"), ("given", "us-east-1")]


def test_a_profile_that_cannot_be_used_is_named(store, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(StorageError, match=r"profile absent cannot be used.*could not be found"):
        read_object()
    monkeypatch.setenv("AWS_PROFILE", "other")
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ImportError, match=r"AWS_PROFILE needs the extra fimjob\[aws\]"):
        read_object()


@pytest.fixture
def profile_endpoint(store, tmp_path, monkeypatch):
    """Only the default profile names the endpoint. A request for Amazon would end at a loopback proxy."""
    write_profile(tmp_path, "default", region="eu-west-1", endpoint_url=store.url, credential_process="no-such-program")
    for name in ("AWS_REGION", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", store.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.mark.parametrize("variables", [("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), ("AWS_SKIP_SIGNATURE",)])
def test_a_profiles_endpoint_and_region_apply_with_credentials_from_variables(
    store, profile_endpoint, monkeypatch, variables
):
    for name in variables:
        monkeypatch.setenv(name, "true")
    # Checked before any request is sent.
    assert S3Settings().variables.get("AWS_ENDPOINT_URL") == store.url
    assert (read_object(), get_signing_scopes(store)) == (
        b"1",
        [("true", "eu-west-1")] if "AWS_ACCESS_KEY_ID" in variables else [],
    )


def test_a_profiles_endpoint_is_not_ignored_when_botocore_is_missing(store, keys, profile_endpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ImportError, match=r"endpoint_url from .*config needs the extra fimjob\[aws\]"):
        S3Settings()
    monkeypatch.setenv("AWS_ENDPOINT_URL", store.url)
    assert read_object() == b"1"


def test_keys_may_expire_at_a_time_that_is_not_in_utc(store, tmp_path):
    credentials = {
        "Version": 1,
        "AccessKeyId": "process",
        "SecretAccessKey": "s",
        "Expiration": "2999-01-01T00:00:00+02:00",
    }
    (script := tmp_path / "credentials.py").write_text(f"print({json.dumps(credentials)!r})")
    write_profile(tmp_path, "default", credential_process=f'"{sys.executable}" "{script}"')
    assert (read_object(), get_signing_scopes(store)) == (b"1", [("process", "us-east-1")])


@pytest.mark.parametrize("output", ["result", "result.csv"])
def test_a_store_that_ignores_conditional_writes_is_rejected_before_mining(store, keys, output):
    with pytest.raises(fimjob.InvalidInput, match="ignores conditional writes"):
        fimjob.pairs([[1, 2]], min_count=1, output=f"s3://bucket/{output}")
    assert [path.name for path in store.directory.rglob("*") if path.is_file()] == ["a"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("export[1].csv", ["export[1].csv"]),
        ("day[1]", ["day[1]/a.csv"]),
        ("export[0-1].csv", ["export1.csv"]),
        ("day[0-1]", ["day1/a.csv"]),
    ],
)
def test_a_url_is_a_glob_only_if_nothing_has_that_exact_name(store, keys, path, expected):
    for name in ("export[1].csv", "export1.csv", "day[1]/a.csv", "day1/a.csv"):
        (store.directory / name).parent.mkdir(exist_ok=True)
        (store.directory / name).write_text("a,b\n")
    assert [file.path.removeprefix("s3://bucket/") for file in list_files([f"s3://bucket/{path}"])] == expected


def write_sso_session(home, expiry_year):
    """Write the files that `aws configure sso` and `aws sso login` create."""
    write_profile(home, "default", sso_session="work", sso_account_id="111122223333", sso_role_name="miner")
    write_profile(home, "sso-session work", sso_region="us-east-1", sso_start_url=os.environ["AWS_ENDPOINT_URL"])
    (cache := home / ".aws/sso/cache").mkdir(parents=True)
    token = {"accessToken": "token", "expiresAt": f"{expiry_year}-01-01T00:00:00Z"}
    (cache / f"{hashlib.sha1(b'work').hexdigest()}.json").write_text(json.dumps(token))


def test_sso_credentials_are_cached_until_they_expire(store, tmp_path):
    write_sso_session(tmp_path, expiry_year=2999)
    assert (read_object(), read_object(), get_signing_scopes(store)) == (b"1", b"1", [("sso1", "us-east-1")])


def test_keys_that_are_about_to_expire_are_renewed(store, tmp_path):
    write_sso_session(tmp_path, expiry_year=2999)
    store.key_seconds = 200
    assert read_object() == b"1"
    assert len(get_signing_scopes(store)) == len([path for path, _ in store.requests if path.startswith("/bucket")]) > 1


def test_an_expired_sso_session_is_named(store, tmp_path):
    write_sso_session(tmp_path, expiry_year=2000)
    with pytest.raises(StorageError, match=r"profile default cannot be used.*sso.*expired"):
        read_object()


def mine_delta_table(store):
    deltalake.write_deltalake(store.directory / "sales", pa.table({"order": [1, 1], "sku": ["a", "b"]}))
    return len(fimjob.pairs("s3://bucket/sales", basket_columns="order", item_column="sku", min_count=1))


@markers.custom_certificate_authorities
def test_a_delta_table_takes_keys_region_endpoint_and_authority_from_a_profile(tls_store, tmp_path, monkeypatch):
    settings = {"region": "eu-west-1", "endpoint_url": tls_store.url, "ca_bundle": tls_store.authority}
    write_profile(tmp_path, "profile team", aws_access_key_id="team", aws_secret_access_key="s", **settings)
    monkeypatch.setenv("AWS_PROFILE", "team")
    for name in ("AWS_REGION", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    # If the profile's endpoint were overlooked, requests for Amazon's would end at the mock.
    monkeypatch.setenv("HTTPS_PROXY", os.environ["AWS_METADATA_ENDPOINT"])
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert (mine_delta_table(tls_store), get_signing_scopes(tls_store)) == (1, [("team", "eu-west-1")])


def test_a_public_delta_table_is_read_through_the_proxy(store, monkeypatch):
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    with serve_mock_store(store.directory) as proxy:
        monkeypatch.setenv("AWS_PROXY_URL", proxy.url)
        assert (mine_delta_table(store), store.requests, get_signing_scopes(proxy)) == (1, [], [])


@pytest.mark.parametrize("path", ["table", "table/shop=a"])
def test_a_delta_log_that_cannot_be_listed_does_not_make_a_plain_directory(store, keys, monkeypatch, path):
    table = pa.table({"items": [[1, 2]], "shop": ["a"]})
    deltalake.write_deltalake(store.directory / "table", table, partition_by=["shop"])
    handle_get = MockStoreHandler.do_GET

    def deny_log_listing(handler):
        is_denied = "list-type" in handler.path and "_delta_log" in handler.path
        return handler.send_reply(403, b"") if is_denied else handle_get(handler)

    monkeypatch.setattr(MockStoreHandler, "do_GET", deny_log_listing)
    with pytest.raises(fimjob.InvalidInput, match="cannot read the Delta table s3://bucket/table"):
        list_files([f"s3://bucket/{path}"])


FORK_SCRIPT = """
import multiprocessing, sys
from fimjob.io.storage import open_directory

def read_in_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(open_directory("s3://bucket").read, ["a"]).get(20))

read_in_child()
open_directory("s3://bucket").read("a")
read_in_child()
"""


@markers.require_unix("fork")
def test_a_forked_child_works_or_raises_an_error_that_names_spawn(store, keys):
    process = subprocess.run([sys.executable, "-c", FORK_SCRIPT], capture_output=True, text=True)
    assert process.stdout == "b'1'\n"
    assert 'get_context("spawn")' in process.stderr.splitlines()[-1]
