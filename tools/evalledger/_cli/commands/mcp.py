"""The `mcp` command, which gives a coding agent the client's operations."""

from evalledger._cli.command_set import CommandSet
from evalledger._cli.outcome import as_ledger_error

app = CommandSet()


@app.command("mcp", with_config=True)
def serve_tools() -> None:
    """Serve evalledger to a coding agent, over MCP.

    It speaks on standard input and output. The agent can run suites, read results and propose changes, as far as
    EVALLEDGER_TOKEN allows.
    """
    from evalledger._mcp.server import serve
    from evalledger._mcp.tools import agent_tools
    from evalledger._sdk.client import Client

    with Client() as client:
        serve(agent_tools(client, client.team.me().permissions), as_ledger_error)
