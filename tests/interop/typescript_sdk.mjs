// Makes the calls of a job (JSON on stdin) through the official TypeScript SDK, and prints what came back.

import { json } from "node:stream/consumers";
import { Client, ProtocolError, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

async function call(client, request) {
  const progress = [];
  try {
    const result = await client.callTool(request, { onprogress: (update) => progress.push(update.progress) });
    return { result, progress };
  } catch (error) {
    if (!(error instanceof ProtocolError)) throw error;
    return { error: { code: error.code, message: error.message } };
  }
}

const job = await json(process.stdin);
const transport = job.url
  ? new StreamableHTTPClientTransport(new URL(job.url), {
      requestInit: { headers: { Authorization: `Bearer ${job.token}` } },
    })
  : new StdioClientTransport({ command: job.command, args: job.args, env: job.env });
const client = new Client({ name: "interop", version: "1" }, job.legacy ? {} : { versionNegotiation: { mode: "auto" } });

await client.connect(transport);
const revision = client.getNegotiatedProtocolVersion();
const { tools } = await client.listTools();
const replies = [];
for (const request of job.calls) replies.push(await call(client, request));
await client.close();
console.log(JSON.stringify({ revision, tools, replies }));
