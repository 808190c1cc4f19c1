"""Who may talk to the server: this machine alone or the holders of a token, and no other site."""

from hmac import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = ("127.0.0.1", "localhost", "::1")
# MONAI Label's other routes proxy requests, show logs, reload code or load scripts from the web.
SERVED = {"", "gcpl", "info", "infer", "train", "scoring", "activelearning", "datastore"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # patients' images stay out of the browser's disk cache
}


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, port: int) -> None:
        self.app, self.token, self.cookie = app, token, f"gcpl-med-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._answer(Request(scope)) or self.app)(scope, receive, send_with_headers)

    def _answer(self, request: Request) -> Response | None:
        """None lets the request through."""
        headers, path = request.headers, request.scope["path"]
        host, opening = headers.get("host", ""), request.method == "GET" and path == "/"
        # A site can point its own name at this machine, but its requests still carry that name.
        if not self.token and host.rsplit(":", 1)[0].strip("[]") not in LOOPBACK:
            return _refusal(403, "Open the address that the server printed.")
        origin = headers.get("origin", f"//{host}").partition("//")[2]
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if origin != host or (foreign and not opening):  # following a link here is harmless
            return _refusal(403, "Requests from another site's page are refused.")
        if self.token and opening and self._is_token(request.query_params.get("token", "")):
            response = RedirectResponse("/", 303)  # out of the address bar
            response.set_cookie(self.cookie, self.token, httponly=True, samesite="lax")
            return response
        given = headers.get("authorization", "").partition(" ")[2], request.cookies.get(self.cookie)
        if self.token and not any(map(self._is_token, given)):
            return _refusal(401, "Open the printed address with its token, or send it as Bearer.")
        if path.strip("/").partition("/")[0] not in SERVED:
            return _refusal(404, "This server does not offer that part of MONAI Label.")
        return None

    def _is_token(self, text: str | None) -> bool:
        return bool(text and self.token and compare_digest(text.encode(), self.token.encode()))


def _refusal(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)
