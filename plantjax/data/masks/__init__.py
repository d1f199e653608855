"""Reads segmentation masks in any common format, and infers what their values mean."""
