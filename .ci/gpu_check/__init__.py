"""The code of `.ci/gpu`. What runs the pieces needs only the standard library, since nothing is built yet."""
