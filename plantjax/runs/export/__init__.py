"""A run as one ONNX file, in float32 or int8."""

import os

from plantjax.core.errors import require_extra

require_extra("export", "export", "jax2onnx", "onnx", "onnxruntime")
# onnxruntime would otherwise report its use to its makers. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
