"""A mock of Anthropic's, OpenAI's and Google's model APIs. Run with FOLDER and an address.

FOLDER/turn.json has a `name` and `commands`. The mock asks for each command in turn through the agent's
shell tool, and then says "finished NAME". Every request is a line of FOLDER/seen.
"""

import http.server
import json
import ssl
import sys
import threading
import time
from pathlib import Path

folder = Path(sys.argv[1])
lock = threading.Lock()


def next_step(request, has_shell):
    """A call's id and its command; or None and what to say."""
    turn = json.loads((folder / "turn.json").read_text())
    for number, command in enumerate(turn["commands"] if has_shell else []):
        if (call := f"call_{turn['name']}_{number}_") not in request:
            return call, command
    return None, f"finished {turn['name']}"


def anthropic(request):
    call, text = next_step(request, '"name":"Bash"' in request)
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    if call:
        block = {"type": "tool_use", "id": call, "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": text})}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{call or len(request)}", "type": "message", "role": "assistant", "content": []}
    return [
        {
            "type": "message_start",
            "message": message | {"model": json.loads(request)["model"], "usage": usage},
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


# Codex gives the model one tool, which runs JavaScript. This takes its own shell if it offers that.
CODEX_SCRIPT = """// @exec: {"yield_time_ms": 600000}
const cmd = %s;
if (!ALL_TOOLS.some(tool => tool.name == "exec_command")) {
  text(await tools.mcp__mayfly__shell({command: cmd}));
  exit();
}
let state = await tools.exec_command({cmd});
for (text(state.output); state.exit_code === undefined; text(state.output))
  state = await tools.write_stdin({session_id: state.session_id, chars: ""});
"""


def openai(request):
    call, text = next_step(request, '"name":"exec"' in request)
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    if call:
        script = CODEX_SCRIPT % json.dumps(text)
        item = {"type": "custom_tool_call", "call_id": call, "name": "exec", "input": script}
    return [
        {"type": "response.created", "response": {"id": "response"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "response"}},
    ]


def google(request):
    call, text = next_step(request, '"name":"run_shell_command"' in request)
    part = {"text": text}
    if call:
        arguments = {"command": text, "description": call}
        part = {"functionCall": {"name": "run_shell_command", "args": arguments}}
    elif "responseJsonSchema" in request:
        part = {
            "text": json.dumps({"complexity_reasoning": "", "complexity_score": 1, "next_speaker": "user"})
        }
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class Model(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        request = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        fields = {name.lower(): value for name, value in self.headers.items()}
        with lock, open(folder / "seen", "a") as seen:
            record = {"kind": "model", "line": self.requestline, "headers": fields, "body": request}
            record["time"] = time.time()
            seen.write(json.dumps(record) + "\n")
        path = self.path.partition("?")[0]
        kinds = {"/v1/messages": anthropic, "/v1/responses": openai, "enerateContent": google}
        model = next((model for end, model in kinds.items() if path.endswith(end)), None)
        events = model(request) if model and self.command == "POST" else []
        if events and not path.endswith(":generateContent"):
            names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
            body = "".join(
                f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)
            )
            self.reply(200, "text/event-stream", body)
        else:
            self.reply(200 if events else 404, "application/json", json.dumps(events[0] if events else {}))

    def reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body.encode())

    do_GET = do_HEAD = do_POST = serve

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer((sys.argv[2], 443), Model)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(folder / "server.pem", folder / "server.key")
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.handle_error = lambda *_: None
threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
