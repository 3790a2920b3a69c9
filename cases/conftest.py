pytest_plugins = ["replicheck.pytest_plugin"]
