"""The Portside daemon: sessions, the inbox and their API. It knows nothing of HTML."""

__version__ = "0.1.0"
