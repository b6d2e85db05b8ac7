"""The command line. It is a front, like `Report` and `Run`: nothing imports it."""
