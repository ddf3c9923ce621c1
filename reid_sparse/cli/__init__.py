"""The commands. Each imports torch only when it runs, so that `--help` and usage errors come at once."""
