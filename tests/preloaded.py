"""What the server of `forking` imports before it forks."""

import gc
import importlib
import pkgutil

gc.set_threshold(100_000, 50, 100)  # as in conftest.py

LIBRARIES = "matplotlib.figure", "matplotlib.backends.backend_agg", "pyscf.scf"
ROOMS = "cli", "train", "benchmark", "profiling", "survey", "sweep"

for name in "forking", "sharing", "support", *LIBRARIES:
    importlib.import_module(name)
for room in (importlib.import_module(f"nnvmc.{name}") for name in ROOMS):
    for module in pkgutil.iter_modules(room.__path__):
        if module.name != "__main__":
            importlib.import_module(f"{room.__name__}.{module.name}")

# Measuring them takes seconds. The profiler's own tests do so, in a fresh process.
CEILINGS = {"flops_per_s": 1e11, "vector_flops_per_s": 1e10, "bytes_per_s": 1e10}
CEILINGS |= {"launch_s": 1e-7, "product_launch_s": 5e-6}
importlib.import_module("nnvmc.profiling.worker").measure_ceilings = lambda mode: dict(CEILINGS)

gc.freeze()  # a collection would copy every page of a child
