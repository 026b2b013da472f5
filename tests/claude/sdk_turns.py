"""Runs the prompts in argv through the official SDK, and prints what happened as JSON.

A program of its own, because the SDK hands Claude its whole environment.
"""

import asyncio
import json
import sys

import claude_agent_sdk as sdk


async def run(prompts):
    seen = {"asked": [], "calls": [], "failed": [], "said": "", "thought": ""}

    async def decide(name, given, _):
        seen["asked"].append([name, given])
        if given.get("command") == "touch denied":
            return sdk.PermissionResultDeny(message="The user denied this. They said: Not that")
        edit = {"command": "touch edited"} if name == "Bash" else {}
        return sdk.PermissionResultAllow(updated_input=given | edit)

    options = sdk.ClaudeAgentOptions(
        can_use_tool=decide,
        permission_mode="default",
        system_prompt={"type": "preset", "preset": "claude_code"},
    )
    async with sdk.ClaudeSDKClient(options) as client:
        for prompt in prompts:
            await client.query(prompt)
            async for message in client.receive_response():
                content = getattr(message, "content", None)
                for block in content if isinstance(content, list) else []:
                    if isinstance(block, sdk.ToolUseBlock):
                        seen["calls"].append(block.name)
                    elif isinstance(block, sdk.ToolResultBlock):
                        seen["failed"].append(bool(block.is_error))
                    elif isinstance(block, sdk.TextBlock):
                        seen["said"] += block.text
                    elif isinstance(block, sdk.ThinkingBlock):
                        seen["thought"] += block.thinking
    return seen


if __name__ == "__main__":
    print(json.dumps(asyncio.run(run(sys.argv[1:]))))
