"""Takes runs from httpHandler, with the standard library alone. Set WEBHOOK_SECRET, and PORT if 8000 is taken."""
import base64, hmac, json, os, sqlite3, time
from http.server import BaseHTTPRequestHandler, HTTPServer

key = base64.b64decode(os.environ["WEBHOOK_SECRET"].removeprefix("whsec_"))
db = sqlite3.connect("invoices.db", isolation_level=None)
db.execute("create table if not exists invoices (run_id text primary key, workspace text, period text)")

def handle(headers, body):
    run_id, sent = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
    expected = b"v1," + base64.b64encode(hmac.digest(key, f"{run_id}.{sent}.".encode() + body, "sha256"))
    signed = any(hmac.compare_digest(expected, each) for each in headers.get("webhook-signature", "").encode().split())
    if not signed or abs(time.time() - int(sent)) > 300:
        return 401, {}
    run = json.loads(body)["data"]
    if not run["isOccurrence"]:
        return 422, {"code": "automatic_only", "message": "Invoices are made on schedule"}
    # A run can arrive twice. Its id is the key, so it is billed once.
    db.execute("insert or ignore into invoices values (?, ?, ?)", (run_id, run["workspaceId"], run["localTime"][:7]))
    return 200, {}

class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        status, answer = handle(self.headers, self.rfile.read(int(self.headers.get("content-length", 0))))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

HTTPServer.request_queue_size = 128
server = HTTPServer(("127.0.0.1", int(os.environ.get("PORT", 8000))), Receiver)
print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
