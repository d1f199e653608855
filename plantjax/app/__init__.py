"""A web page that shows a run's predictions for uploaded photos."""

from plantjax.core.errors import require_extra

require_extra("app", "app", "streamlit")
