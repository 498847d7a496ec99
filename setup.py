"""Builds the C accelerator where it can. Without it the package runs on its Python core."""

from glob import glob

from setuptools import Extension, setup

accelerator = Extension(
    "otelbridge.native._accelerator",
    sources=sorted(glob("otelbridge/native/*.c")),
    depends=sorted(glob("otelbridge/native/*.h")),
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-fno-plt"],
    optional=True,
)

setup(ext_modules=[accelerator])
