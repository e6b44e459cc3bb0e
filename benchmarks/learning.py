"""The same as ``sb3-incremental benchmark``, for example with drop-in, configs or tau."""

import sys

from sb3_incremental.cli import main

if __name__ == "__main__":
    main(["benchmark", *sys.argv[1:]])
