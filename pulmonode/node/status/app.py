"""The web application: its routes, what every answer carries, and its log."""

import logging

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pulmonode.node.admin.health import Health, is_healthy
from pulmonode.node.admin.metrics import Metrics
from pulmonode.node.status import door, exports, job, lists
from pulmonode.node.status.site import TEMPLATES, NotLoggedIn, Site, route_of
from pulmonode.node.store.room import is_disk_full

logger = logging.getLogger(__name__)

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(site: Site, health: Health) -> ASGIApp:
    # Its OpenTelemetry would hand requests and exceptions' messages to any exporter that the host has set up.
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.site, app.state.health = site, health
    metrics = Metrics(site.settings, site.history.database, health, site.refusals)
    style = (TEMPLATES / "style.css").read_bytes()

    @app.api_route("/health", methods=["GET", "HEAD"])
    def answer_health() -> Response:
        checks = health.check()
        status, code = ("ok", 200) if is_healthy(checks) else ("failing", 503)
        return JSONResponse({"status": status, "checks": checks}, code)

    @app.get("/metrics")
    def answer_metrics() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/style.css")
    async def answer_style() -> Response:
        return Response(style, media_type="text/css")

    @app.get("/favicon.ico")
    async def answer_icon() -> Response:
        return Response(status_code=204)

    async def explain(request: Request, error: Exception) -> Response:
        if isinstance(error, NotLoggedIn):
            return door.login_form(site, 401, then=request.scope["path"])
        if isinstance(error, RequestValidationError):
            error = HTTPException(404)
        if isinstance(error, HTTPException):
            code, text = error.status_code, error.detail
        elif is_disk_full(error):
            code, text = 503, "The data folder's disk is full, so the audit trail cannot record this request."
        else:
            code, text = 500, "This request failed. The node's log has the trace."
        return site.render("problem", code, text=text)

    for kind in (NotLoggedIn, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, explain)
    for module in (door, lists, job, exports):
        app.include_router(module.router)
    return _wrapped(app)


def _wrapped(app: ASGIApp) -> ASGIApp:
    """Outside FastAPI's own layers, so that its error pages get the headers too."""
    headers = [(name.lower().encode(), value.encode()) for name, value in HEADERS.items()]

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *headers]
                # Strangers get no line, or they could fill the log. The audit trail counts them.
                request = Request(scope)
                if (user := getattr(request.state, "user", None)) and "auto" not in request.query_params:
                    logger.info("%s: %s %d", user, route_of(request), message["status"])
            await send(message)

        await app(scope, receive, send_with_headers)

    return serve
