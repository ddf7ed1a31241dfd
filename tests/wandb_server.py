"""A stand-in for the W&B service on loopback, enough for the real client."""

import contextlib
import gzip
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789abcdef" * 2 + "5ec2e7ed"


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.runs = defaultdict(dict)  # what UpsertBucket said, by run id
        self.lines = defaultdict(dict)  # history by run id and offset
        self.summaries, self.exit_codes, self.uploads = {}, {}, []
        self.rejects = False
        self.stalls = lambda body: False
        self.released = threading.Event()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    @property
    def variables(self):
        return {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": KEY, "WANDB_MODE": None}

    def history(self):
        return [line for run in list(self.lines.values()) for _, line in sorted(run.items())]

    def graphql(self, query, variables):
        project = {"id": "p", "name": "netlib", "entity": {"id": "e", "name": "team"}}
        if "RunResumeStatus" in query:
            name = variables["name"]
            return {
                "model": project | {"bucket": self._resumed(name) if name in self.runs else None}
            }
        if "UpsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.runs[name].update({key: value for key, value in variables.items() if value})
            bucket = {"id": name, "name": name, "displayName": name, "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "CreateRunFiles" in query:
            files = [{"name": n, "uploadUrl": f"{self.url}/upload/{n}"} for n in variables["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        viewer = {"id": "v", "entity": "team", "username": "user", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def _resumed(self, name):
        lines = [json.dumps(line) for _, line in sorted(self.lines[name].items())]
        return {
            "id": name,
            "name": name,
            "summaryMetrics": "{}",
            "config": "{}",
            "wandbConfig": '{"t": {}}',
            "historyLineCount": len(lines),
            "historyTail": json.dumps(lines[-1:]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
        }

    def stream(self, name, body):
        files = body.get("files") or {}
        if chunk := files.get("wandb-history.jsonl"):
            self.lines[name].update(enumerate(map(json.loads, chunk["content"]), chunk["offset"]))
        if chunk := files.get("wandb-summary.json"):
            self.summaries[name] = json.loads(chunk["content"][-1])
        if body.get("complete"):
            self.exit_codes[name] = body.get("exitcode")
        return {"exitcode": None, "limits": {}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self._body()
        body = (
            json.loads(gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw)
            if raw[:1] in (b"{", b"\x1f")
            else {}
        )
        if self.server.stalls(body):
            self.server.released.wait(120)
        elif self.server.rejects:
            self._answer({"errors": [{"message": "user is not logged in"}]}, 401)
        elif self.path.endswith("/graphql"):
            self._answer({"data": self.server.graphql(body["query"], body.get("variables") or {})})
        elif self.path.endswith("/file_stream"):
            self._answer(self.server.stream(self.path.split("/")[-2], body))
        else:
            self._answer({}, 404)

    def do_PUT(self):
        self._body()
        self.server.uploads.append(self.path)
        self._answer({})

    def _body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _answer(self, value, status=200):
        content = json.dumps(value).encode()
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
