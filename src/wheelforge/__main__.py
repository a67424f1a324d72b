import sys

from wheelforge.cli import main

sys.exit(main())
