"""`exits.py STATUS COMMAND...` succeeds only if the command ends with exactly that status."""

import subprocess
import sys

status = subprocess.call(sys.argv[2:])
if status != int(sys.argv[1]):
    sys.exit(f"expected exit status {sys.argv[1]}, but got {status}")
