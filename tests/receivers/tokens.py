"""oauthlib's token endpoint on loopback, for one client. It prints each token that it issues."""

import base64
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import unquote_plus

from oauthlib.oauth2 import BackendApplicationServer, RequestValidator

os.environ["OAUTHLIB_INSECURE_TRANSPORT"] = "1"
CLIENT = tuple(sys.argv[1:3])


class Validator(RequestValidator):
    def authenticate_client(self, request, *args, **kwargs):
        login = (request.client_id, request.client_secret)
        if basic := request.headers.get("authorization"):
            parts = base64.b64decode(basic.removeprefix("Basic ")).decode().split(":")
            login = tuple(unquote_plus(part) for part in parts)
        request.client = SimpleNamespace(client_id=login[0])
        return login == CLIENT

    def validate_grant_type(self, client_id, grant_type, *args, **kwargs):
        return grant_type == "client_credentials"

    def get_default_scopes(self, *args, **kwargs):
        return []

    def validate_scopes(self, client_id, scopes, *args, **kwargs):
        return set(scopes) <= {"pix.write", "pix.read"}

    def save_bearer_token(self, token, request, *args, **kwargs):
        audience = dict(request.decoded_body).get("audience")
        print("issued", token["access_token"], request.scopes, audience, flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        endpoint = BackendApplicationServer(Validator())
        uri = f"http://127.0.0.1{self.path}"
        headers, body, status = endpoint.create_token_response(uri, "POST", form, self.headers)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"listening on http://127.0.0.1:{server.server_port}/token", flush=True)
server.serve_forever()
