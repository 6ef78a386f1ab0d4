import os

import pytest


@pytest.mark.parametrize("architecture", ["75", "90"])
def test_cupy_compiles_the_kernels_without_a_gpu(architecture):
    if not os.environ.get("CI"):
        pytest.importorskip("cupy")
    from cupy.cuda import nvrtc

    from mpharness.memory.gpu import kernel_source

    program = nvrtc.createProgram(kernel_source(), "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [f"--gpu-architecture=sm_{architecture}"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    binary = nvrtc.getCUBIN(program)
    assert b".text.fill" in binary
    assert b".text.check" in binary
