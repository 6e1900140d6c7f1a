"""Each benchmark runs from the checkout, as `python -m benchmarks` or `python -m benchmarks.NAME`."""

import os

# As the `pulmonode` command sets it.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
