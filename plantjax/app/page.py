"""The page's controls. Names go only through `cards`: Streamlit's own texts are Markdown."""

import io
import math
from collections.abc import Sequence

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from plantjax.app import cards
from plantjax.core import csv_files
from plantjax.data.images.decode import NamedBytes
from plantjax.runs.photo_list import PhotoList
from plantjax.runs.predictions import tables
from plantjax.runs.trained_run import Prediction, TrainedRun

RUNS: dict[str, TrainedRun] = {}  # By name.
_CARDS_PER_PAGE = 12


def show() -> None:
    st.set_page_config(page_title="plantjax", layout="wide")
    with st.sidebar:
        st.title("plantjax")
        name = st.selectbox("Run", list(RUNS))
        st.html(cards.about(RUNS[name]))
    uploads = st.file_uploader(
        "Drop photos here: JPEG, HEIC, PNG, TIFF or WebP", accept_multiple_files=True
    )
    run, results = RUNS[name], _results(name, uploads)
    if not results:
        return
    rows = [result.row for result in results]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download the CSV", _table(run, rows), "predictions.csv", "text/csv", on_click="ignore"
        )
        pages = math.ceil(len(results) / _CARDS_PER_PAGE)
        page = st.session_state["page"] = min(st.session_state.get("page", 1), pages)
        if pages > 1:
            st.number_input(f"Page, of {pages}", 1, pages, key="page", width=160)
    shown = list(zip(uploads, results, strict=True))
    shown = shown[(page - 1) * _CARDS_PER_PAGE : page * _CARDS_PER_PAGE]
    for upload, card in shown:
        card.draw(upload.getvalue(), run.reading)
    st.html(cards.grid(run, rows, [(one.row, one.pictures) for _, one in shown if one.pictures]))


def _results(name: str, uploads: Sequence[UploadedFile]) -> list[cards.Card]:
    """Each photo is predicted once for each run, and forgotten when it is removed."""
    ids, earlier = {upload.file_id for upload in uploads}, st.session_state.get("results", {})
    known = st.session_state["results"] = {
        key: one for key, one in earlier.items() if key[1] in ids
    }
    new = [upload for upload in uploads if (name, upload.file_id) not in known]
    chosen = PhotoList(
        [u.name for u in new], [NamedBytes(u.getvalue(), u.name) for u in new], places=[]
    )
    bar = st.empty()
    for done, (upload, answer) in enumerate(zip(new, RUNS[name].with_maps(chosen), strict=True), 1):
        known[name, upload.file_id] = cards.Card.of(*answer)
        bar.progress(done / len(new), f"{done:,} of {len(new):,} photos")
    bar.empty()
    return [known[name, upload.file_id] for upload in uploads]


def _table(run: TrainedRun, rows: Sequence[Prediction]) -> str:
    """What `predict` would write."""
    header, text = tables.header(run.columns), io.StringIO()
    csv_files.write_to(text, header, csv_files.cells(header, rows))
    return text.getvalue()
