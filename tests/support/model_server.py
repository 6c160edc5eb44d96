"""A chat-completions server on loopback that answers from a script."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from retinue.models.base import Call


class ModelServer:
    """`script(...)` queues replies: text, `call(...)`, a list of calls, or a function of the request's body.

    When the script is empty, `otherwise(body)` answers.
    """

    def __init__(self):
        self.requests = []
        self.piece_size = 0
        """With a size, streamed text comes in pieces of that many characters."""
        self.otherwise = None
        self._replies = deque()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self.llm = {"base_url": self.url, "model": "test", "retries": 0}
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *replies):
        self._replies.extend(replies)

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def message_for(self, body):
        self.requests.append(body)
        reply = self._replies.popleft() if self._replies else self.otherwise
        reply = reply(body) if callable(reply) else reply
        if reply is None:
            return None
        if isinstance(reply, str):
            return {"role": "assistant", "content": reply}
        calls = [
            {
                "index": index,
                "id": call.id or f"call_{len(self.requests)}_{index}",
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for index, call in enumerate([reply] if isinstance(reply, Call) else reply)
        ]
        return {"role": "assistant", "content": None, "tool_calls": calls}


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        pass  # tests kill clients on purpose


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(raw)
        message = self.server.owner.message_for(body)
        if message is None:
            return self._send(400, "application/json", '{"error": {"message": "the script has run out"}}')
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 5}
        reply = {"id": "reply", "created": 0, "model": body.get("model"), "usage": usage}
        if body.get("stream"):
            text, size = message.get("content"), self.server.owner.piece_size
            pieces = [text[at : at + size] for at in range(0, len(text), size)] if text and size else [text]
            choices = [{"index": 0, "delta": {"content": piece}} for piece in pieces[:-1]]
            choices.append(choice | {"delta": message | {"content": pieces[-1]}})
            chunks = [*(json.dumps(reply | {"choices": [each]}) for each in choices), "[DONE]"]
            return self._send(200, "text/event-stream", "".join(f"data: {chunk}\n\n" for chunk in chunks))
        return self._send(
            200, "application/json", json.dumps(reply | {"choices": [choice | {"message": message}]})
        )

    def _send(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass
