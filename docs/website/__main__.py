"""`python -m website OUT`, with docs/ and reports/ on the path."""

import argparse
import sys
from pathlib import Path

from website.build import build
from website.catalogue import built_in_bugs

parser = argparse.ArgumentParser(description="Builds the manual and the catalogue of bugs.")
parser.add_argument("out", type=Path, help="the folder for the site")
parser.add_argument("--source-url", help="the address under which the repository's files are")
flags = parser.parse_args()
sys.exit(build(Path(__file__).parents[2], built_in_bugs(), flags.out, flags.source_url))
