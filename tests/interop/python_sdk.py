"""Makes the calls of a job (JSON on stdin) through the official Python SDK, and prints what came back."""

import asyncio
import contextlib
import json
import sys
from typing import Any

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from harness import Json


def wire(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def call(client: mcp.Client, name: str, arguments: Json) -> Json:
    updates: list[float] = []

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        updates.append(progress)

    try:
        result = await client.call_tool(name, arguments, progress_callback=on_progress)
    except MCPError as error:
        return {"error": {"code": error.code, "message": error.message}}
    return {"result": wire(result), "progress": updates}


async def main(job: Json) -> Json:
    transport: Any
    async with contextlib.AsyncExitStack() as stack:
        if "url" in job:
            http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {job['token']}"}, timeout=60)
            transport = streamable_http_client(job["url"], http_client=await stack.enter_async_context(http))
        else:
            transport = mcp.StdioServerParameters(command=job["command"], args=job["args"], env=job["env"])
        client = await stack.enter_async_context(mcp.Client(transport, mode="legacy" if job["legacy"] else "auto"))
        return {
            "revision": client.protocol_version,
            "tools": [wire(tool) for tool in (await client.list_tools()).tools],
            "replies": [await call(client, **request) for request in job["calls"]],
        }


if __name__ == "__main__":
    json.dump(asyncio.run(main(json.load(sys.stdin))), sys.stdout)
