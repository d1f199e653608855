"""The supported layouts of a data set on disk. Each is read into an `Index`."""
