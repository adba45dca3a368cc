import os
import pickle
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import wait_until

from svmselect.solvers.counting import write_scores

KERNELS = """
from svmselect.simd.jit import kernel

@kernel
def double(x):
    return 2 * x

@kernel
def unused(x):
    return 3 * x
"""
# Blocks the compiler subprocess, to simulate a long compilation.
BLOCKING_IMPORT = """
import pathlib, sys, time
if sys.argv[0] != "-c":
    pathlib.Path(__file__).with_name("started").touch()
    time.sleep(600)
"""


def start_script(directory, script, module=KERNELS):
    (directory / "kernels.py").write_text(module)
    return subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=directory,
        env={**os.environ, "NUMBA_CACHE_DIR": str(directory / "cache")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_kernel_is_compiled_on_first_use_in_a_subprocess(tmp_path):
    script = "from kernels import double; print(double(2), double(0.25), len(double.stats.cache_hits))"
    for notice_count in (1, 0):
        stdout, stderr = start_script(tmp_path, script).communicate()
        assert stdout == "4 0.5 2\n"
        assert stderr.count("is compiling") == len(stderr.splitlines()) == notice_count
    assert not list(tmp_path.rglob("*unused*"))


def test_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(write_scores)) is write_scores


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.parametrize("handler", ["signal.default_int_handler", "lambda *_: os._exit(130)"])
def test_interrupt_ends_the_compiler_subprocess(tmp_path, handler):
    script = f"import os, signal, kernels; signal.signal(signal.SIGINT, {handler}); kernels.double(2)"
    parent = start_script(tmp_path, script, KERNELS + BLOCKING_IMPORT)
    wait_until((tmp_path / "started").exists)
    (compiler,) = psutil.Process(parent.pid).children()
    parent.send_signal(signal.SIGINT)
    parent.communicate(timeout=30)
    wait_until(lambda: not is_running(compiler), timeout=30)


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("from package.routines import scale", "scale"),
        ("lazy from package.routines import scale", "scale"),
        ("from .routines import scale", "scale"),
        ("from . import routines", "routines.scale"),
        ("import package.routines", "package.routines.scale"),
    ],
)
def test_change_to_an_indirectly_imported_constant_invalidates_the_cache(tmp_path, statement, call):
    package = tmp_path / "package"
    package.mkdir()
    imports = "from svmselect.simd.jit import inlined, kernel\n"
    (package / "kernels.py").write_text(f"{imports}{statement}\n@kernel\ndef run(x): return {call}(x)")
    routine = "@inlined\ndef scale(x): return FACTOR * x"
    (package / "routines.py").write_text(f"{imports}from .constants import FACTOR\n{routine}")
    for factor in (2, 30):
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        stdout, stderr = start_script(
            tmp_path, "from package.kernels import run; print(run(1))"
        ).communicate()
        assert stdout == f"{factor}\n", stderr
