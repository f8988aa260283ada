"""Each module here joins one feature to the app, in `install(app)`. Keep slow imports out of their top level."""
