"""forward.yaml, between an agent and a stand-in for a hosted backend."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from backends.programs import Deployment, eventually, paced_agent
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

KEY = "Basic dGVzdDp0ZXN0=="


class Intake(BaseHTTPRequestHandler):
    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status if self.headers["Authorization"] == KEY else 401
        self.server.requests.append((status, self.path, body))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Backend(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Intake)
        self.status, self.requests = 200, []
        self.endpoint = f"http://127.0.0.1:{self.server_port}/otlp"

    def accepted(self, signal, message):
        wanted = (200, f"/otlp/v1/{signal}")
        return [message.FromString(body) for *outcome, body in self.requests if tuple(outcome) == wanted]

    def spans(self):
        requests = self.accepted("traces", ExportTraceServiceRequest)
        scopes = [scope for each in requests for group in each.resource_spans for scope in group.scope_spans]
        return [span for scope in scopes for span in scope.spans]

    def metrics(self, name):
        requests = self.accepted("metrics", ExportMetricsServiceRequest)
        groups = [group for each in requests for group in each.resource_metrics]
        return [
            m for group in groups for scope in group.scope_metrics for m in scope.metrics if m.name == name
        ]


@pytest.fixture
def backend():
    with Backend() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def forwarder(deployment, backend, key=KEY):
    headers = json.dumps({"Authorization": key})
    return deployment.collector("forward.yaml", BACKEND_ENDPOINT=backend.endpoint, BACKEND_HEADERS=headers)


def test_what_an_unavailable_backend_refused_arrives_later(tmp_path, backend):
    deployment = Deployment(tmp_path)
    backend.status = 503

    def refused_both():
        assert {path for _, path, _ in backend.requests} == {"/otlp/v1/traces", "/otlp/v1/metrics"}

    def has_everything():
        assert len(backend.spans()) == 60
        totals = [
            sum(p.as_int for p in turns.sum.data_points) for turns in backend.metrics("agent_otel.turns")
        ]
        assert max(totals, default=0) == 30

    with forwarder(deployment, backend):
        with paced_agent(**deployment.exporting("forwarded")) as converse:
            converse(10)
        eventually(refused_both)
        backend.status = 200
        eventually(has_everything)


def test_deltas_add_up_to_the_totals(tmp_path, backend):
    deployment = Deployment(tmp_path)
    delta = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta"}

    def adds_up():
        turns = [metric.sum for metric in backend.metrics("agent_otel.turns")]
        rtd = [metric.histogram for metric in backend.metrics("agent_otel.rtd")]
        assert len(turns) > 1
        assert {each.aggregation_temporality for each in turns + rtd} == {AGGREGATION_TEMPORALITY_DELTA}
        assert sum(point.as_int for each in turns for point in each.data_points) == 150
        assert sum(point.count for each in rtd for point in each.data_points) == 50

    with forwarder(deployment, backend):
        with paced_agent(**deployment.exporting("delta"), **delta) as converse:
            converse(50)
        eventually(adds_up)


def test_a_wrong_key_sets_off_the_alert_on_the_collector(tmp_path, backend):
    deployment = Deployment(tmp_path)

    def is_noticed():
        converse(1)
        assert deployment.query('ALERTS{alertname="AgentCollectorDropping"}', "alertstate") == {"pending": 1}

    with (
        forwarder(deployment, backend, key="wrong"),
        deployment.prometheus(),
        paced_agent(**deployment.exporting("refused")) as converse,
    ):
        eventually(is_noticed)


def test_an_unavailable_backend_sets_off_an_alert_until_it_is_back(tmp_path, backend):
    deployment = Deployment(tmp_path)
    backend.status = 503
    stalled = 'count(ALERTS{alertname="AgentCollectorStalled"})'

    def has_cleared():
        converse(1)
        assert deployment.query("count(otelcol_exporter_queue_size > 0)")
        assert deployment.query(stalled) == {}

    with (
        forwarder(deployment, backend),
        deployment.prometheus(),
        paced_agent(**deployment.exporting("stalled")) as converse,
    ):
        converse(1)
        deployment.expect(stalled, to_be=1)
        backend.status = 200
        eventually(has_cleared)
