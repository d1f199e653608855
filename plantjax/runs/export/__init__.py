"""Exports a run as one ONNX file, in float32 or int8."""

import os

from plantjax.core.errors import require_extra

require_extra("export", "export", "jax2onnx", "onnx", "onnxruntime")
# This must be set before onnxruntime is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
