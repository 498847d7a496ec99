"""Python runs this at start-up in every process under `otelbridge run`, which puts it on the path.

It imports otelbridge only once the process imports something that can be traced, so any other
process starts as quickly as ever. Any Python may run it, so it keeps to old syntax.
"""
# mypy: ignore-errors

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _note(name, text=""):
    """Lets `otelbridge run` say why nothing was recorded."""
    try:
        with open(os.path.join(os.environ["OTELBRIDGE_STARTUP_NOTES"], name), "w") as note:
            note.write(text)
    except (KeyError, OSError, ValueError):
        pass


def _join():
    try:
        __import__("otelbridge.runtime.startup")
    except (ImportError, SyntaxError) as error:
        _note("failed", sys.executable + " cannot import otelbridge: " + str(error))
    except Exception as error:
        _note("failed", "otelbridge failed in " + sys.executable + ": " + type(error).__name__)


class _Finder:
    """Finds what the other finders do, and joins the run when the outermost such import ends."""

    depth = 0
    is_finding = is_done = False

    def find_spec(self, name, path=None, target=None):
        is_traced = name == "torch" or name.startswith("opentelemetry.")
        if not is_traced or self.is_done or self.is_finding or "otelbridge" in sys.modules:
            return None
        from importlib.util import find_spec

        self.is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self.is_finding = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(self, spec.loader)
        return spec

    def find_module(self, name, path=None):
        return None


class _Loader:
    def __init__(self, finder, loader):
        self._finder, self._loader = finder, loader

    def __getattr__(self, name):
        return getattr(self._loader, name)

    def exec_module(self, module):
        finder, name = self._finder, module.__name__
        module.__loader__ = module.__spec__.loader = self._loader
        finder.depth += 1
        try:
            self._loader.exec_module(module)
        finally:
            finder.depth -= 1
        has_api = "opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules
        if not finder.depth and not finder.is_done and (name == "torch" or has_api):
            finder.is_done = True
            if "otelbridge" not in sys.modules:
                _join()


def _run_the_next_sitecustomize():
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _HERE]
try:
    if "OTELBRIDGE_RUN" in os.environ:
        _note("started")
        sys.meta_path.insert(0, _Finder())
        # This probe has no import to wait for.
        if "gc" in os.environ.get("OTELBRIDGE_PROBES", "").split(","):
            _join()
finally:
    _run_the_next_sitecustomize()
