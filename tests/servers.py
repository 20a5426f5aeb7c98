"""The toy team's model behind the OpenAI protocol, on this machine, with faults on demand."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_core.messages import convert_to_messages

from topoplug.testing import toy_model


class ToyServer(ThreadingHTTPServer):
    """`fault(number of the request)` may block, or return a (status, headers) pair to fail with."""

    request_queue_size = 512

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.model, self.requests, self.keys, self.lock = toy_model(), [], [], threading.Lock()
        self.fault = lambda number: None
        self.logprobs = lambda body: None
        self.stopped = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped = True
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # clients that are killed or time out hang up


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body, headers=(), kind="application/json"):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        self.reply(200, {"object": "list", "data": [{"id": "toy", "object": "model"}]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if server.stopped:
            raise ConnectionAbortedError
        with server.lock:
            server.requests.append(body)
            server.keys.append(self.headers["Authorization"])
            number = len(server.requests)
        if fault := server.fault(number):
            error = {"error": {"message": f"Refused {self.headers['Authorization']}"}}
            return self.reply(fault[0], error, fault[1])
        message = server.model._reply(convert_to_messages(body["messages"]))
        usage = message.usage_metadata
        usage = {"prompt_tokens": usage["input_tokens"], "completion_tokens": usage["output_tokens"]}
        usage["total_tokens"] = sum(usage.values())
        head, said = {"id": f"reply-{number}", "model": "toy"}, {"role": "assistant", "content": message.text}
        if not body.get("stream"):
            choice = {"index": 0, "message": said, "finish_reason": "stop"}
            choice["logprobs"] = server.logprobs(body) if body.get("logprobs") else None
            return self.reply(200, head | {"choices": [choice], "usage": usage})
        chunks = [{"choices": [{"index": 0, "delta": said, "finish_reason": "stop"}]}]
        chunks += [{"choices": [], "usage": usage}] if body.get("stream_options", {}).get("include_usage") else []
        events = "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks)
        return self.reply(200, events + "data: [DONE]\n\n", kind="text/event-stream")
