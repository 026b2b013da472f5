"""Untrusted text as HTML. Nothing that an agent writes can become a tag, a class or a script."""
