"""Builds the compiled kernel. If a module fails to build, the install goes on without it."""

import runpy
from glob import glob

import numpy
from setuptools import Extension, setup

FOLDER = "aiodata/_kernel"
DIGEST = runpy.run_path(f"{FOLDER}/digest.py")["source_digest"]()


def extension(name, helpers=(), **options):
    return Extension(
        f"aiodata._kernel.{name}",
        [f"{FOLDER}/{source}.c" for source in (name, *helpers)],
        depends=sorted(glob(f"{FOLDER}/*.[ch]")),
        define_macros=[("SOURCE_DIGEST", DIGEST)],
        extra_compile_args=["-O3", "-fvisibility=hidden"],
        optional=True,
        **options,
    )


setup(
    ext_modules=[
        extension(
            "_records",
            ["crc32c", "example", "gather", "tfrecord"],
            include_dirs=[numpy.get_include()],
        ),
        # A module of its own, so that a machine without libjpeg-turbo loses nothing else.
        extension("_jpeg", ["resize"], libraries=["jpeg", "m"]),
    ],
    # Otherwise objects from an earlier build would be used again, even with other flags.
    options={"build_ext": {"force": True}},
)
