"""A web page on which photos are dropped and answered."""

from plantjax.core.errors import require_extra

require_extra("app", "app", "streamlit")
