"""A program that prints the settings of the current AWS profile as JSON, each under the name of its variable.

botocore resolves the profile, whether it holds keys, a role, a `credential_process` or an SSO session. It runs as a
process of its own, and imports nothing of fimjob, because botocore would keep tens of MiB for good.
"""

import json
import sys
from datetime import UTC

lazy from botocore.configprovider import ConfiguredEndpointProvider
lazy from botocore.session import Session


def main() -> None:
    session = Session()
    endpoint = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3")
    settings = {
        "AWS_REGION": session.get_config_variable("region"),
        "AWS_CA_BUNDLE": session.get_config_variable("ca_bundle"),
        "AWS_ENDPOINT_URL": endpoint.provide(),
    }
    # The store's own client asks the machine for its role, if the profile has no credentials.
    for provider in ("container-role", "iam-role"):
        session.get_component("credential_provider").remove(provider)
    expiry = None
    if "--no-credentials" not in sys.argv and (credentials := session.get_credentials()):
        keys = credentials.get_frozen_credentials()
        settings["AWS_ACCESS_KEY_ID"] = keys.access_key
        settings["AWS_SECRET_ACCESS_KEY"] = keys.secret_key
        settings["AWS_SESSION_TOKEN"] = keys.token
        # botocore has no public name for this. Keys that never expire lack it.
        expiry = getattr(credentials, "_expiry_time", None)
    variables = {name: value for name, value in settings.items() if value}
    # obstore accepts only UTC.
    print(json.dumps({"variables": variables, "expiry": expiry and expiry.astimezone(UTC).isoformat()}))


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.exit(str(error))
