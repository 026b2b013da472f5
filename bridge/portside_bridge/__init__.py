"""The `portside` command. It is a client: it knows the daemon's wire, and none of its code.

Editors and scripts start it often, so each command imports only what it uses.
"""
