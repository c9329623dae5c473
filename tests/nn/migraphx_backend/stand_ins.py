"""Builds libraries with the names of HIP, hiprtc, MIOpen and the BLAS libraries, so that MIGraphX needs no device."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

from katafleet.nn.migraphx_backend.hip import SIGNATURES

SOURCE = Path(__file__).with_suffix(".c")
OWNERS = {
    "libMIOpen": "miopen",
    "librocblas": "rocblas_",
    "libhipblaslt": "hipblasLt|_ZN13hipblaslt",
    "libhiprtc": "hiprtc",
    "libamdhip64": r"_*hip[A-Z]|_Z\d+hipExt",
}
"""The pattern of each library's symbols."""
GIVES_A_HANDLE = "(?i:create)(?!Op[A-Z])|ModuleGetFunction|LoadSolution"
LAUNCHES = "LaunchKernel|miopenRunSolution|rocblas_gemm.*_ex$|hipblasLtMatmul$"


def build(migraphx_root, folder):
    """Returns the libraries, which are to be preloaded. The real hiprtc needs no device, so it stays if it is there."""
    core, gpu, device = (next(migraphx_root.rglob(f"libmigraphx{part}.so.*.0")) for part in ("", "_gpu", "_device"))
    versions = dict.fromkeys(SIGNATURES, "hip_4.2")
    versions |= dict(re.findall(r"U (\w+)@?(\S*)", _output("nm", "-D", "--undefined-only", gpu, device)))
    libraries = [
        _library(folder / soname, {name: it for name, it in versions.items() if re.match(OWNERS[owner], name)})
        for soname, owner in re.findall(r"NEEDED.*\[((\w+)\.so.*)]", _output("readelf", "-d", gpu))
        if owner in OWNERS and not (owner == "libhiprtc" and any(migraphx_root.rglob(soname)))
    ]
    return [*libraries, _rocmlir(gpu, core, folder)]


def _rocmlir(gpu, core, folder):
    """Build a stand-in for rocMLIR's fused attention, which AMD's build of MIGraphX has and Debian's lacks."""
    symbols = _output("nm", "-D", "--defined-only", "--just-symbols", gpu, core).split()
    patterns = "mlir_attention_enabled", "2op5groupEE7computeERN.*context.*module", "8argumentC1ERKNS0_5shapeE$"
    (is_enabled,), (run_match,), (new_result,) = (list(filter(re.compile(it).search, symbols)) for it in patterns)
    code = f"""
        #include <dlfcn.h>
        int {is_enabled}() {{ return 1; }}
        void *{run_match}(void *result, void *self, void *context, void *shape) {{
            void (*construct)(void *, void *) = dlsym(dlopen("{core}", RTLD_LAZY), "{new_result}");
            return construct(result, shape), result;
        }}"""
    return _compile(folder / "rocmlir.so", code)


def _library(path, versions):
    written = SOURCE.read_text()
    code = written + "".join(f"int {name}{_body(name)}\n" for name in versions if f"{name}(" not in written)
    by_version = defaultdict(list)
    for name, version in versions.items():
        by_version[version].append(name)
    # Every library is built from all of the source, and shows only its own part.
    by_version[next(iter(by_version))] += re.search(r"^long (.*);", written, re.MULTILINE)[1].split(", ")
    nodes = [f"{version} {{ global: {'; '.join(names)}; }};" for version, names in by_version.items() if names]
    script = path.with_suffix(".map")
    script.write_text("\n".join(nodes).replace("};", "local: *; };", 1))
    return _compile(path, code, f"-Wl,-soname,{path.name},-Bsymbolic,--version-script={script}")


def _body(name):
    if re.search(GIVES_A_HANDLE, name):
        return "(void **out) { return *out = &lock, 0; }"
    return "() { return COUNT(launches, 1); }" if re.search(LAUNCHES, name) else "() { return 0; }"


def _compile(path, code, *options):
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", path, *options], input=code, text=True, check=True)
    return path


def _output(*command):
    return subprocess.check_output(command, text=True)
