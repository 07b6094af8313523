"""An OTLP/HTTP collector, which reads spans with OpenTelemetry's own message types.

It prints its URL. GET /spans lists what it has. POST /metrics parses a page with Prometheus's
own parser.
"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)
from prometheus_client.parser import text_string_to_metric_families

spans = []


class Collector(BaseHTTPRequestHandler):
    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.reply(json.dumps(spans))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/metrics":
            families = list(text_string_to_metric_families(body.decode()))
            assert len({family.name for family in families}) == len(families)
            samples = (sample for family in families for sample in family.samples)
            return self.reply(json.dumps({" ".join([s.name, *sorted(s.labels.values())]): s.value for s in samples}))
        assert self.path == "/v1/traces"
        for process in ExportTraceServiceRequest.FromString(body).resource_spans:
            (service,) = (a.value.string_value for a in process.resource.attributes if a.key == "service.name")
            spans.extend(
                {"service": service, "name": span.name, "trace": span.trace_id.hex(), "text": str(span)}
                for scope in process.scope_spans
                for span in scope.spans
            )
        return self.reply("")

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Collector)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
