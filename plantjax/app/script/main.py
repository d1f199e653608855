"""The script that Streamlit reruns after each click.

It has a folder to itself, because Streamlit puts that folder on `sys.path`.
"""

from plantjax.app import page

page.show()
