"""`gazed-tools setup`: a configuration and a rig file from the connected camera and a few tape measurements."""
