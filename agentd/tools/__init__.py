"""One module for each family of tools. Each adds its own in `install(app)`."""
