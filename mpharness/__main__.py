"""`python -m mpharness`."""

import sys

from mpharness.cli.main import main

sys.exit(main())
