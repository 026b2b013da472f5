"""Portside's pages, and the Starlette app that serves them beside the API."""
