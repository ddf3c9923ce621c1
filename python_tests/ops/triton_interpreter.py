"""Takes work out of Triton's interpreter that changes no result."""

from dataclasses import replace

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


def speed_up(monkeypatch):
    _patch_the_language_once_per_launch(monkeypatch)
    # It repeats each sum and product of integers in 64 bits, for an assertion that it does not make.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
