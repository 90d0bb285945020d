"""Exporting and importing definitions."""

from functools import partial

import trio

from ...definitions.document import Document
from ...definitions.exporter import export_broker, export_vhost
from ...definitions.importer import Import
from ..call import Call, Json
from ..guards import check_rights
from ..replies import plain
from ..routes import ADMINISTER, Route, listings


async def _export(call: Call) -> Json:
    exported = export_vhost(call.vhost) if "vhost" in call.parts else export_broker(call.broker)
    shown: Json = await trio.to_thread.run_sync(plain, exported)
    return shown


async def _import(call: Call) -> Json | None:
    document = Document(call.vhost.name if "vhost" in call.parts else None)
    wants_notices = call.option("notices", False)
    await trio.to_thread.run_sync(partial(document.add, call.raw_body))
    job = Import(call.api.bridge, document)
    await job.prepare()
    check_rights(call)
    job.apply()
    return {"notices": document.notices} if wants_notices else None


ROUTES = [
    *listings("/api/definitions", ADMINISTER, _export),
    Route("POST", "/api/definitions", ADMINISTER, _import, large_body=True),
    Route("POST", "/api/definitions/{vhost}", ADMINISTER, _import, large_body=True),
]
