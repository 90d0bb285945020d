"""Maps the repository root to the package `tailrace`, and compiles the per-message loops into a wheel."""

import contextlib
import glob
import os
import re
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_py import build_py
from setuptools.errors import CCompilerError, PlatformError

ROOT = Path(__file__).resolve().parent
LAYERS = ["amqp_bridge", "protocol", "segments", "streams", "tools"]
MARK = "# Compiled with mypyc."


def can_compile(scratch: Path) -> bool:
    """Whether this machine has a C compiler and Python's headers."""
    from distutils.ccompiler import new_compiler  # setuptools provides it.
    from distutils.sysconfig import customize_compiler

    probe = scratch / "probe.c"
    probe.write_text("#include <Python.h>\n")
    compiler = new_compiler()
    customize_compiler(compiler)
    try:
        compiler.compile([str(probe)], output_dir=str(scratch), include_dirs=[sysconfig.get_path("include")])
    except CCompilerError, PlatformError:
        print("No working C compiler: Tailrace will be interpreted, which is slower.", file=sys.stderr)
        return False
    return True


def compiled_modules(scratch: Path) -> list[Extension]:
    """Translate the marked modules to C. A type error stops the build."""
    from mypyc.build import mypycify

    sources = sorted(path for layer in LAYERS for path in Path(layer).rglob("*.py"))
    marked = [f"tailrace/{path}" for path in sources if MARK in path.read_text("utf-8").splitlines()]
    if not marked:
        return []
    # mypyc takes module names from paths, and the checkout may have any name.
    (scratch / "tailrace").symlink_to(ROOT)
    with contextlib.chdir(scratch):
        return mypycify(
            ["--config-file=", "--follow-imports=silent", *marked],
            opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
            debug_level="0",  # Debugging information would add a third to the build time.
            group_name="tailrace._compiled",
            target_dir=str(scratch / "c"),
        )


class BuildWithoutThisScript(build_py):
    """The root is a package, so its modules would include this file."""

    def find_package_modules(self, package: str, package_dir: str) -> list[tuple[str, str, str]]:
        return [
            found for found in super().find_package_modules(package, package_dir) if found[:2] != ("tailrace", "setup")
        ]


def data_files(layer: str) -> list[str]:
    paths = glob.glob("**", root_dir=layer, recursive=True)  # It leaves out hidden files, such as tools' caches.
    return [path for path in paths if Path(layer, path).is_file() and not path.endswith((".py", ".pyc"))]


with tempfile.TemporaryDirectory() as folder:
    scratch = Path(folder)
    packages = find_packages(include=[f"{layer}*" for layer in LAYERS])
    setup(
        version=re.findall(r'__version__ = "(.+)"', Path("__init__.py").read_text("utf-8"))[0],
        package_dir={"tailrace": "."},
        packages=["tailrace", *(f"tailrace.{name}" for name in packages)],
        package_data={"tailrace": ["py.typed"], **{f"tailrace.{layer}": data_files(layer) for layer in LAYERS}},
        cmdclass={"build_py": BuildWithoutThisScript},
        include_package_data=False,
        # mypyc needs the types of what the compiled modules import.
        setup_requires=tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]["dependencies"],
        ext_modules=compiled_modules(scratch) if "bdist_wheel" in sys.argv and can_compile(scratch) else [],
        # A fresh build folder, so that a module which was since removed or unmarked cannot end up in the wheel.
        options={"build": {"build_base": str(scratch / "build")}},
    )
