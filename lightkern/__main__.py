import sys

from lightkern.cli import main

sys.exit(main())
