import sys

from vpr_ros.cli.main import main

sys.exit(main())
