"""From image files to uint8 arrays: finding, decoding and caching them."""
