"""Grad-CAM activation maps, and the pictures that `explain` draws from them."""
