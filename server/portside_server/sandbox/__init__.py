"""What an agent can see of the machine.

    Box        what one run may see and write, whichever driver makes it so
    Driver     wraps a command so that it runs in a box; bubblewrap is the only one so far
    Sandboxes  picks the driver, or asks once for consent to go without

Portside's own things appear under /portside in a box. The project and the agent's programs keep
their paths, so that file links and shebangs hold.
"""

from .box import Box, Driver
from .sandboxes import Sandboxes

__all__ = ["Box", "Driver", "Sandboxes"]
