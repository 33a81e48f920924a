"""`python -m torch_rgmp.cli`, which is also how `torchrun -m` starts the command."""

import sys

from torch_rgmp.cli import main

if __name__ == "__main__":
    sys.exit(main())
