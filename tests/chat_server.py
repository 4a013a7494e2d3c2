"""An OpenAI-compatible chat server on loopback, whose replies a test decides."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tiny


def kind_judge(question):
    """Picks the kinder of two answers, or else A. Alone, an answer gets 5 plus its kindness."""
    scores = tiny.kindness([], re.findall(r"<answer ?[AB]?>\n(.*?)\n</answer", question, flags=re.DOTALL))
    return str(5 + scores[0]) if len(scores) == 1 else "AB"[scores[1] > scores[0]]


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return 200, json.dumps({"choices": [choice]})


def kind_model(request):
    """Another answer for each seed."""
    return completion(f"Warm and lovely {request['seed']}")


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
        self.spec = f"llm:{self.address}?model=kind"
        self.model = f"{self.address}?model=kind"
        self.reply = kind_judge
        self.respond = lambda request: completion(self.reply(request["messages"][-1]["content"]))
        """Given a request's body. It returns what a mishap is."""
        self.mishaps = []
        """What the next requests get instead: "hang", or a status with a body and any headers."""
        self.requests = []
        self.headers = {}
        """Those of the last request."""
        self.closing = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append({"path": self.path, "key": self.headers["Authorization"], **body})
        try:
            mishap = self.server.mishaps.pop(0)
        except IndexError:
            mishap = self.server.respond(body)
        if mishap == "hang":
            self.server.closing.wait()
            return
        status, text, *headers = mishap
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(text.encode())))
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


@contextmanager
def serving(respond=None):
    with Server() as server:
        server.respond = respond or server.respond
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
