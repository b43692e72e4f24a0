import sys

from layergen.cli import main

sys.exit(main())
