import sys
from importlib import import_module

from outplay.llm.bitsandbytes_import import import_bitsandbytes

# What bitsandbytes runs at import on a CPU with AVX512-BF16.
FAKE_BITSANDBYTES = """
import logging
try:
    from kernels import get_kernel
    get_kernel("kernels-community/quantization-bitsandbytes")
except Exception as error:
    logging.getLogger("bitsandbytes.backends.cpu.ops").warning("Failed to load: %s", error)
"""


def test_import_bitsandbytes_requests_no_kernel(tmp_path, monkeypatch, caplog):
    (tmp_path / "bitsandbytes.py").write_text(FAKE_BITSANDBYTES)
    (tmp_path / "kernels.py").write_text("requests = []\nget_kernel = requests.append")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("bitsandbytes", "kernels"):
        monkeypatch.setitem(sys.modules, name, None)  # registers the entry for restoration
        del sys.modules[name]
    kernels = import_module("kernels")

    import_bitsandbytes()

    assert sys.modules["bitsandbytes"].__file__ == str(tmp_path / "bitsandbytes.py")
    assert (kernels.requests, caplog.records) == ([], [])
    assert import_module("kernels") is kernels
