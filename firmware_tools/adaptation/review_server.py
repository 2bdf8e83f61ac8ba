"""The HTTP server of the label review page. It binds to the loopback address, and its URL contains a secret token."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

import msgspec
from aiohttp import web

from firmware_tools.adaptation.dataset import EyeCrop, EyeLabel
from gazed.errors import GazedError
from gazed.fileio.config_loader import convert_to_struct
from gazed.web.auth import RequestAuthenticator
from gazed.web.server import LOOPBACK_ADDRESS, collect_static_files, serve_application

MAX_LABEL_BYTES = 4096
STATIC_DIRECTORY = Path(__file__).with_name("static")
CROP_ROUTE = "/{token}/crops/{index:[0-9]{1,9}}"


def serve_review_page(crops: list[EyeCrop], port: int) -> AbstractAsyncContextManager[str]:
    """Return a context manager that serves `crops` on `port` and yields the URL of the page."""

    def find_crop(request: web.Request) -> EyeCrop:
        index = int(request.match_info["index"])
        if index >= len(crops) or not crops[index].image_path.is_file():
            raise web.HTTPNotFound(text=f"crop {index} does not exist")
        return crops[index]

    async def list_crops(_: web.Request) -> web.Response:
        return _make_json_response(
            [{"person": crop.person, "name": crop.path.stem, "record": crop.record} for crop in crops]
        )

    async def get_image(request: web.Request) -> web.Response:
        return web.Response(body=find_crop(request).image_path.read_bytes(), content_type="image/png")

    async def put_label(request: web.Request) -> web.Response:
        crop = find_crop(request)
        try:
            crop.update_record(label=_decode_label(await request.read()), labelled_by="person")
        except GazedError as error:
            raise web.HTTPBadRequest(text=str(error).encode(errors="replace").decode()) from error
        return _make_json_response(crop.record)

    application = web.Application(client_max_size=MAX_LABEL_BYTES)
    application.router.add_get("/{token}/crops", list_crops)
    application.router.add_get(f"{CROP_ROUTE}/image", get_image)
    application.router.add_put(f"{CROP_ROUTE}/label", put_label)
    return serve_application(
        application,
        collect_static_files(STATIC_DIRECTORY / "index.html", STATIC_DIRECTORY.iterdir()),
        RequestAuthenticator(),
        LOOPBACK_ADDRESS,
        port,
    )


def _make_json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def _decode_label(request_body: bytes) -> EyeLabel:
    try:
        return convert_to_struct(msgspec.json.decode(request_body), EyeLabel, "label")
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise GazedError(f"label: invalid JSON: {error}") from error
