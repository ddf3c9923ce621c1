"""`reid-sparse` as a module. The build is not installed, so its script is not on the PATH."""

from reid_sparse.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
