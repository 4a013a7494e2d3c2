"""A saved model as one zip file, for admins. It is made as it is sent, since it can be gigabytes."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from urllib.parse import quote
from zipfile import ZipFile, ZipInfo

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from lab import Workspace
from lab.api.services.exports import Exports, KeptExport

_CHUNK = 2**20


def route(workspace: Workspace) -> Route:
    """It must stand behind the `Gate`, which says who is asking."""
    exports = Exports(workspace)

    def download(request: Request) -> Response:
        if request.user.role != "admin":
            return JSONResponse({"error": "Only an admin can do that."}, 403)
        if not (export := exports.find(request.path_params["name"])):
            return JSONResponse({"error": "There is no such saved model. Save it again."}, 404)
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(export.name)}.zip"}
        return StreamingResponse(_zipped(export), headers=headers, media_type="application/zip")

    return Route("/exports/{name}.zip", download)


class _Pipe(io.RawIOBase):
    """Holds what was written until it is taken. It cannot seek, so zipfile writes each byte once."""

    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._written += data
        return len(data)

    def take(self) -> bytes:
        taken, self._written = bytes(self._written), bytearray()
        return taken


def _zipped(export: KeptExport) -> Iterator[bytes]:
    with ExitStack() as opened, ZipFile(pipe := _Pipe(), "w") as archive:
        # All are opened first, so that saving the model again cannot mix two copies.
        files = [
            (ZipInfo.from_file(f, f"{export.name}/{f.name}"), opened.enter_context(f.open("rb")))
            for f in export.files
        ]
        for entry, file in files:
            with archive.open(entry, "w") as packed:
                while chunk := file.read(_CHUNK):
                    packed.write(chunk)
                    yield pipe.take()
    yield pipe.take()
