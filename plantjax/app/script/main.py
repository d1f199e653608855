"""What Streamlit runs after each click. It is alone here, since its folder goes on `sys.path`."""

from plantjax.app import page

page.show()
