"""Portside's own tools for agents, described and answered in MCP's shapes, on any transport."""

from .registry import Context, Tool, Tools

__all__ = ["Context", "Tool", "Tools"]
