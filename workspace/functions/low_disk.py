"""An example. It does nothing until you run `agentd functions resume low_disk`."""

import shutil

from agentd import function

WARN_BELOW_GB = 5


def free_gigabytes():
    return shutil.disk_usage(".").free / 1e9


@function(every="1h", paused=True)
def low_disk(ctx):
    """Warn once when the disk that holds the workspace is nearly full."""
    free = ctx.step("measure", free_gigabytes, retries=1)
    is_low = free < WARN_BELOW_GB
    if is_low and not ctx.state.get("warned"):
        ctx.notify(f"Only {free:.1f} GB of disk space is left.")
    ctx.state["warned"] = is_low
    return {"free_gb": round(free, 1)}
