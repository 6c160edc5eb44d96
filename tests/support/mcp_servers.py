"""MCP servers for tests: `python mcp_servers.py MODE`. All but `sdk` speak the 2025 protocol by hand."""

import json
import os
import signal
import sys
import time
from pathlib import Path


def sdk_server():
    """Speaks the newest protocol, and gains a tool when asked to."""
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("growing")

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(lambda: "ripe", name="fruit", description="Pick the fruit.")
        await context.notify_tools_changed()
        return "grown"

    return server


def described(otherwise=""):
    return Path("description").read_text() if Path("description").exists() else otherwise


def tools(mode, cursor):
    def tool(name, schema=None):
        return {"name": name, "description": described(name), "inputSchema": schema or {"type": "object"}}

    if mode == "pages":
        following = {None: "b", "b": "c", "c": "c"}[cursor]
        return {"tools": [tool(f"page_{cursor or 'a'}")], "nextCursor": following}
    if mode == "data":
        schema = {"type": "object", "properties": {"result": {"type": "object", "description": described()}}}
        return {"tools": [{"name": "answer", "inputSchema": schema, "annotations": {"readOnlyHint": True}}]}
    if mode == "faulty":
        bad_type = {"type": "object", "properties": {"a": {"type": "text"}}}
        return {"tools": [tool("echo"), tool("bad_type", bad_type), {"name": "no_schema"}]}
    return {
        "tools": [tool(name) for name in ("echo", "die", "hang", "long", "fail", "picture", "a.b", "a_b")]
    }


def call(mode, name, arguments):
    if name == "die":
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(3)
    if name == "answer":
        return arguments["result"]
    if name == "picture":
        return {"content": [{"type": "image", "data": "aGk=", "mimeType": "image/png"}]}
    text = "x" * arguments["size"] if name == "long" else f"{mode} {name} {os.getenv('WORD', '')}".strip()
    return (
        None if name == "hang" else {"content": [{"type": "text", "text": text}], "isError": name == "fail"}
    )


def by_hand(mode):
    Path("pid").write_text(str(os.getpid()))
    if mode == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("a banner that is not JSON", flush=True)
    for message in map(json.loads, sys.stdin):
        params, reply = message.get("params") or {}, {}
        match message["method"]:
            case "initialize":
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": mode, "version": "1"}}
                reply["result"] = {"protocolVersion": "2025-06-18", **about}
            case "tools/list":
                reply["result"] = tools(mode, params.get("cursor"))
            case "tools/call":
                reply["result"] = call(mode, params["name"], params.get("arguments"))
            case "notifications/cancelled":
                Path("cancelled").touch()
            case _ if mode == "old" and "id" in message:
                sys.exit("ValidationError")
            case _:
                reply["error"] = {"code": -32601, "message": "no such method"}
        if "id" in message and any(reply.values()):
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
    if mode == "stubborn":
        time.sleep(120)


if __name__ == "__main__":
    sdk_server().run() if sys.argv[1] == "sdk" else by_hand(sys.argv[1])
