"""Builds `_reid_sparse_C` with CMake and ninja. The binary links no torch, so it loads under any version."""

import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        configure = [
            "cmake",
            "--fresh",  # the cache of an earlier install points into a build environment that pip has deleted
            "-GNinja",
            f"-S{Path(__file__).parent.resolve()}",
            f"-B{self.build_temp}",
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={target.parent}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        subprocess.run(configure, check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


class FreshBuild(build_py):
    """Deletes the modules of an earlier build, which setuptools would install beside, or in place of, today's."""

    def run(self) -> None:
        shutil.rmtree(Path(self.build_lib, "reid_sparse"), ignore_errors=True)
        super().run()


# At top level, not in the package: a checkout's `reid_sparse/` would hide it after `pip install .`.
setup(ext_modules=[Extension("_reid_sparse_C", sources=[])], cmdclass={"build_ext": CMakeBuild, "build_py": FreshBuild})
