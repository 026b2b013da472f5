from portside_server import daemon

from .app import build

daemon.main(build)
