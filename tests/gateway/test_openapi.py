"""`/openapi.json` is complete and true, and no request made from it gets a 500."""

import re

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from rota.api.server.app import load_routes
from tests.support.cluster import Cluster

EXAMPLES = 12
CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]

pytestmark = pytest.mark.filterwarnings("ignore::hypothesis.errors.HypothesisWarning")


@pytest.fixture(scope="module")
def fuzzed(broker, tmp_path_factory):
    """A separate cluster, since the requests change policy and tokens. It has no node, so no job runs."""
    with Cluster(tmp_path_factory.mktemp("fuzzed"), "--no-agent", broker=broker) as cluster:
        cluster.client.submit(
            {"jobs": {"main": {"command": "true"}, "grid": {"command": "true", "count": 3}}}
        )
        yield cluster


@pytest.fixture(scope="module")
def document(fuzzed):
    return fuzzed.client.http.call("GET", "/openapi.json", dict)


def test_every_route_is_described(document):
    schemathesis.openapi.from_dict(document).validate()
    for endpoint in (each for module in load_routes() for each in module.endpoints):
        method = "get" if endpoint.method == "SOCKET" else endpoint.method.lower()
        assert document["paths"][re.sub(r":\w+}", "}", endpoint.path)][method]["summary"]


def test_no_generated_request_gets_a_500(fuzzed, document):
    schema = schemathesis.openapi.from_dict(document).exclude(path_regex="^/v1/ws/")
    headers, statuses = {"Authorization": f"Bearer {fuzzed.token}"}, set()
    with requests.Session() as session:
        session.trust_env = False
        for operation in (each.ok() for each in schema.get_all_operations()):

            @settings(
                max_examples=EXAMPLES,
                derandomize=True,
                database=None,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(case=st.one_of(*map(operation.as_strategy, GenerationMode)), real=st.booleans())
            def probe(case, real):
                # Random names would stop nearly every request at its 404.
                known = {"experiment": "1", "job": "main"} if real else {}
                case.path_parameters = {
                    name: known.get(name, value) for name, value in case.path_parameters.items()
                }
                if case.path.endswith("/wait"):
                    case.query = {"timeout": 0}
                response = case.call(base_url=fuzzed.url, session=session, headers=headers)
                statuses.add(response.status_code)
                case.validate_response(response, checks=CHECKS)

            probe()
    assert {200, 201, 404, 422} <= statuses
    assert "Traceback" not in (fuzzed.home / "logs" / "gateway.log").read_text()
