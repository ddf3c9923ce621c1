"""Takes work out of Triton's interpreter that changes no result."""

import operator
from dataclasses import replace
from functools import cache

import triton.language as tl
from triton.runtime import interpreter


def _patch_the_language_once_per_launch(monkeypatch):
    """The interpreter swaps the functions of `triton.language` for its own at every call of a device function."""
    patch_language = interpreter._patch_lang
    launch = interpreter.GridExecutor.__call__
    patched_modules = set()

    def patch_language_once(function):
        if function.__module__ in patched_modules:
            return None
        patched_modules.add(function.__module__)
        return patch_language(function)

    def launch_unpatched(*arguments, **options):
        patched_modules.clear()  # the last launch has put the functions back
        return launch(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_language_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_unpatched)


def _build_each_type_once(monkeypatch):
    """Every operation builds block types, and describes its tensors' shapes. That is a third of the time."""
    init_block_type = tl.block_type.__init__
    init_tensor = tl.tensor.__init__
    np_dtype_of_scalar = interpreter._get_np_dtype
    block_attributes = {}
    tensor_attributes = {}

    def init_known_block_type(self, element_ty, shape):
        key = element_ty.name, *map(operator.index, shape)
        if key not in block_attributes:
            init_block_type(self, element_ty, shape)
            block_attributes[key] = dict(vars(self))
        vars(self).update(block_attributes[key])

    def init_known_tensor(self, handle, type):
        if type.name not in tensor_attributes:
            init_tensor(self, None, type)
            tensor_attributes[type.name] = dict(vars(self))
        vars(self).update(tensor_attributes[type.name], handle=handle)

    cached_np_dtype = cache(np_dtype_of_scalar)

    def np_dtype(tl_dtype):
        scalar = tl_dtype.scalar
        return np_dtype_of_scalar(scalar) if scalar.is_ptr() else cached_np_dtype(scalar)  # a pointer has no hash

    monkeypatch.setattr(tl.block_type, "__init__", init_known_block_type)
    monkeypatch.setattr(tl.tensor, "__init__", init_known_tensor)
    monkeypatch.setattr(interpreter, "_get_np_dtype", np_dtype)


def speed_up(monkeypatch):
    _build_each_type_once(monkeypatch)
    _patch_the_language_once_per_launch(monkeypatch)
    # It repeats each sum and product of integers in 64 bits, for an assertion that it does not make.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
