"""Runs the fused kernels in Triton's interpreter. It must be imported in a fresh process, before any kernel is."""

import os

os.environ["TRITON_INTERPRET"] = "1"

from triton.runtime import interpreter

from katafleet.nn.torch_backend.launch import Launch
from tests.nn.torch_backend import cases, forward


def patch_tensor(tensor, scope, original=interpreter._patch_lang_tensor):
    """Triton 3.6 turns loop bounds into integers in a way that NumPy 2.4 refuses."""
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())


interpreter._patch_lang_tensor = patch_tensor


def differences(name, *arguments, **options):
    return forward.differences(Launch.run, cases.load(name), *arguments, **options)
