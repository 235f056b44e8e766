"""Train one network. `python train.py --help` lists the options."""

import sys

from scnn_launcher import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
