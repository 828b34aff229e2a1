"""Import bitsandbytes without its request to the hub."""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec


def import_bitsandbytes() -> None:
    """Import bitsandbytes, if it is installed, before PEFT or transformers does.

    PEFT imports it for every adapter, quantized or not. On a CPU with AVX512-BF16 that import
    uses the `kernels` package to download and run a 4-bit inference kernel from the hub, and logs
    a warning if it cannot. Outplay never calls that kernel, which has no backward pass.
    """
    if "bitsandbytes" in sys.modules or find_spec("bitsandbytes") is None:
        return
    logger = logging.getLogger("bitsandbytes.backends.cpu.ops")
    was_disabled, kernels = logger.disabled, sys.modules.get("kernels")
    logger.disabled = True
    sys.modules["kernels"] = None  # type: ignore[assignment]  # makes its import fail
    try:
        import_module("bitsandbytes")
    finally:
        logger.disabled = was_disabled
        del sys.modules["kernels"]
        if kernels is not None:
            sys.modules["kernels"] = kernels
