"""Portside's pages, and the Starlette app that serves them beside the API.

A page is a template with named regions. It is rendered whole for a GET. A tab then names its URL on
its one WebSocket, and is sent each region again whenever that would look different. Pages only
read: every button and form calls /v1, as the command line does.
"""
