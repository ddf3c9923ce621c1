"""`python -m reid_sparse.train` is `reid-sparse train`."""

import sys

from reid_sparse.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(main())
