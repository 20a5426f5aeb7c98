"""Seven providers' real clients, on one mock that answers in each one's format. A word is a token."""

import json
import struct
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
from botocore.config import Config
from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrockConverse
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_ollama import ChatOllama
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from langchain_openrouter import ChatOpenRouter

PROVIDERS = ["openai", "azure", "anthropic", "gemini", "bedrock", "ollama", "openrouter"]
PROMPT_TOKENS = 20
ENDINGS = {
    "anthropic": {"stop": "end_turn", "length": "max_tokens", "filter": "refusal"},
    "bedrock": {"stop": "end_turn", "length": "max_tokens", "filter": "guardrail_intervened"},
    "gemini": {"stop": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"},
}
BEDROCK_ERRORS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
}


@dataclass
class Says:
    text: str = "42"
    tokens: int = 5
    ending: str = "stop"
    more: dict = field(default_factory=dict)


@dataclass
class Fails:
    status: int
    message: str = "No."
    headers: dict = field(default_factory=dict)
    more: dict = field(default_factory=dict)


@dataclass
class Raw:
    data: bytes
    kind: str = "application/json"


def events(*parts):
    lines = ((f"event: {part['type']}\n" if "type" in part else "") + f"data: {json.dumps(part)}\n\n" for part in parts)
    return Raw("".join(lines).encode(), "text/event-stream")


def bedrock_stream_error(kind):
    """One exception, in AWS's binary event framing."""
    fields = {":message-type": "exception", ":exception-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = b'{"message": "No."}'
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return Raw(frame + struct.pack(">I", zlib.crc32(frame)), "application/vnd.amazon.eventstream")


def limit_of(body):
    """The reply limit in any provider's request."""
    places = [body, *(body.get(part) or {} for part in ("generationConfig", "inferenceConfig", "options"))]
    names = ("max_tokens", "max_completion_tokens", "maxOutputTokens", "maxTokens", "num_predict")
    return next((place[name] for place in places for name in names if place.get(name)), None)


class Provider(ThreadingHTTPServer):
    """`script(body)` gives `Says`, `Fails` or `Raw`. A reply past the request's limit is cut, one token short of it."""

    request_queue_size = 256

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), Handler)
        self.name = name
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = lambda body: Says()
        self.requests = []
        self.bills = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass

    def at_first(self, *replies):
        waiting = list(replies)
        self.script = lambda body: waiting.pop(0) if waiting else Says()

    def on(self, words, reply):
        self.script = lambda body: reply if words in json.dumps(body) else Says()

    def model(self, name="m", tries=1, **options):
        """`tries` is for Bedrock, whose client is made apart from its model."""
        at = {"base_url": self.url, "api_key": "none"}
        match self.name:
            case "openai":
                return ChatOpenAI(model=name, **at, **options)
            case "azure":
                where = {"azure_endpoint": self.url, "azure_deployment": name, "api_version": "2024-10-21"}
                return AzureChatOpenAI(api_key="none", **where, **options)
            case "anthropic":
                return ChatAnthropic(model=name, **at, **{"max_tokens": 16_000} | options)
            case "gemini":
                return ChatGoogleGenerativeAI(model=name, vertexai=False, **at, **options)
            case "ollama":
                return ChatOllama(model=name, base_url=self.url, **options)
            case "openrouter":
                return ChatOpenRouter(model=name, **at, **options)
        session = boto3.Session("none", "none", region_name="us-east-1")
        config = Config(retries={"total_max_attempts": tries})
        client = session.client("bedrock-runtime", endpoint_url=self.url, config=config)
        clients = {"client": client, "bedrock_client": client, "region_name": "us-east-1"}
        return ChatBedrockConverse(model=f"anthropic.{name}", **clients, **options)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        reply, name = self.server.script(body), self.server.name
        if isinstance(reply, Raw):
            return self.send(200, reply.data, {"Content-Type": reply.kind})
        if isinstance(reply, Fails):
            error = {"code": reply.status, "message": reply.message, "status": "ERROR"} | reply.more
            kind = {"x-amzn-errortype": BEDROCK_ERRORS.get(reply.status, "InternalServerException")}
            written = {"error": reply.message if name == "ollama" else error, "message": reply.message}
            return self.send(reply.status, json.dumps(written).encode(), kind | reply.headers)
        if (limit := limit_of(body)) and reply.tokens > limit:
            reply = Says("So", limit - 1, "length")
        self.server.bills.append(PROMPT_TOKENS + reply.tokens)
        return self.send(200, json.dumps(written_as(name, reply) | reply.more).encode() + b"\n", {})

    def send(self, status, data, headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)


def written_as(provider, reply):
    ending = ENDINGS.get(provider, {"filter": "content_filter"}).get(reply.ending, reply.ending)
    total = PROMPT_TOKENS + reply.tokens
    message = {"role": "assistant", "content": reply.text}
    if provider == "anthropic":
        content = [{"type": "text", "text": reply.text}]
        usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": reply.tokens}
        head = {"id": "reply", "type": "message", "role": "assistant", "model": "m"}
        return head | {"content": content, "stop_reason": ending, "usage": usage}
    if provider == "gemini":
        candidate = {"content": {"role": "model", "parts": [{"text": reply.text}]}, "finishReason": ending}
        usage = {"promptTokenCount": PROMPT_TOKENS, "candidatesTokenCount": reply.tokens, "totalTokenCount": total}
        return {"candidates": [candidate], "usageMetadata": usage}
    if provider == "bedrock":
        output = {"message": {"role": "assistant", "content": [{"text": reply.text}]}}
        usage = {"inputTokens": PROMPT_TOKENS, "outputTokens": reply.tokens, "totalTokens": total}
        return {"output": output, "stopReason": ending, "usage": usage, "metrics": {"latencyMs": 1}}
    if provider == "ollama":
        counts = {"prompt_eval_count": PROMPT_TOKENS, "eval_count": reply.tokens}
        return {"model": "m", "message": message, "done": True, "done_reason": ending} | counts
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": reply.tokens, "total_tokens": total}
    head = {"id": "reply", "object": "chat.completion", "created": 1, "model": "m", "system_fingerprint": "f"}
    return head | {"choices": [{"index": 0, "finish_reason": ending, "message": message}], "usage": usage}
