"""The endpoints that run no model."""

from importlib import resources

import prometheus_client
from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from ._catalog import not_found
from ._context import Current
from ._responses import ModelCard, ModelList

_PAGE = resources.files(__package__).joinpath("page.html").read_bytes()
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)

router = APIRouter()


@router.get("/v1/models")
async def list_models(context: Current) -> ModelList:
    return {"object": "list", "data": [*context.catalog.cards.values()]}


@router.get("/v1/models/{name:path}")
async def describe_model(name: str, context: Current) -> ModelCard:
    if name not in (cards := context.catalog.cards):
        raise not_found(f"there is no model {name!r:.100}; the models here are {[*cards]}")
    return cards[name]


@router.get("/health")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(context: Current) -> Response:
    text = prometheus_client.generate_latest(context.metrics.registry)
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return HTMLResponse(_PAGE, headers={"Content-Security-Policy": _PAGE_POLICY})
