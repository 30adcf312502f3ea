"""When a plugin is given a stub for `ssl`."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LOAD = """
import sys
from walmask_sdk import _mask, _sandbox
sys.modules.pop("ssl", None)
sys.modules["_ssl"] = None
sys.path.insert(0, sys.argv[1])
_sandbox.import_plugin("plugin")
print(*(it.name for it in _mask.DEFINITIONS))
"""
COPES = "try:\n import ssl\nexcept ImportError:\n pass\nelse:\n ssl.OPENSSL_VERSION.startswith('OpenSSL')\n"


def a_mask(name: str) -> str:
    return f"from walmask_sdk import mask\n@mask\ndef {name}(value: str) -> str:\n return value\n"


def masks_of(files: dict[str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, source in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(source)
        return subprocess.check_output([sys.executable, "-c", LOAD, folder], text=True).split()


class Ssl(unittest.TestCase):
    def test_a_library_that_copes_without_ssl_finds_none(self) -> None:
        self.assertEqual(masks_of({"plugin.py": COPES + a_mask("one")}), ["one"])

    def test_a_plugin_that_needs_ssl_is_imported_again_and_has_each_mask_once(self) -> None:
        files = {
            "plugin.py": "import copes\n" + a_mask("two") + "import needs.part\nneeds.part\n",
            "copes.py": COPES + a_mask("one"),
            "needs/__init__.py": "import needs.part\nimport ssl\n",
            "needs/part.py": "",
        }
        self.assertEqual(masks_of(files), ["one", "two"])
