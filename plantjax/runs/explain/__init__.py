"""Activation maps, and the pictures that `explain` draws from them."""
