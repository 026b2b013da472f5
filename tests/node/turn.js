// One turn with the official TypeScript SDK: node turn.js URL FOLDER PROMPT, the token on stdin.
import { readFileSync } from "node:fs";
import { client, methods, PROTOCOL_VERSION } from "@agentclientprotocol/sdk";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { WebSocket } from "ws";

const [url, cwd, text] = process.argv.slice(2);
const protocols = ["acp.v1", `bearer.${readFileSync(0, "utf8").trim()}`];
const seen = { asked: [], text: "" };

await client({ name: "typescript-sdk" })
  .onRequest(methods.client.session.requestPermission, ({ params }) => {
    seen.asked.push(params.toolCall.title);
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .onNotification(methods.client.session.update, ({ params: { update } }) => {
    if (update.sessionUpdate === "agent_message_chunk") seen.text += update.content.text;
  })
  .connectWith(createWebSocketStream(url, { WebSocket, protocols }), async (agent) => {
    await agent.request(methods.agent.initialize, {
      protocolVersion: PROTOCOL_VERSION,
      clientCapabilities: {},
    });
    const { sessionId } = await agent.request(methods.agent.session.new, { cwd, mcpServers: [] });
    const prompt = [{ type: "text", text }];
    const { stopReason } = await agent.request(methods.agent.session.prompt, { sessionId, prompt });
    console.log(JSON.stringify({ ...seen, stopReason }));
  });
