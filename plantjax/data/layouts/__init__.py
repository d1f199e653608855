"""The ways in which a data set can lie on disk. Each is read into an `Index`."""
