"""What `torchrun` tells each of its processes. Importing this costs nothing."""

import os


def launched() -> bool:
    """Whether this is one of several processes that are to share a job."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def follows() -> bool:
    return launched() and os.environ["RANK"] != "0"
