"""What `portside doctor` runs in a sandbox: it says what it can see and reach, as JSON.

Its arguments are a file that must be out of sight, and addresses to fetch through the proxy.
"""

import json
import os
import socket
import sys
import urllib.error
import urllib.request


def _status(url: str) -> int:
    try:
        with urllib.request.urlopen(url, timeout=10) as reply:
            return int(reply.status)
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return 0


def main() -> None:
    private, *urls = sys.argv[1:]
    findings = {
        "seesPrivate": os.path.exists(private),
        "writesSystem": os.access("/usr", os.W_OK),
        "interfaces": [name for _, name in socket.if_nameindex()],
        "statuses": [_status(url) for url in urls],
    }
    print(json.dumps(findings))
