"""The Streamlit page.

File and class names are shown only through `cards`, because Streamlit would read them as Markdown.
"""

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

RUNS: dict[str, TrainedRun] = {}  # Filled in by `server.serve`.
_CARDS_PER_PAGE = 12


def show() -> None:
    st.set_page_config(page_title="plantjax", layout="wide")
    with st.sidebar:
        st.title("plantjax")
        run_name = st.selectbox("Run", list(RUNS))
        st.html(cards.about(RUNS[run_name]))
    uploads = st.file_uploader(
        "Drop photos here: JPEG, HEIC, PNG, TIFF or WebP", accept_multiple_files=True
    )
    run, all_cards = RUNS[run_name], _predict_uploads(run_name, uploads)
    if not all_cards:
        return
    rows = [card.row for card in all_cards]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download the CSV", _as_csv(run, rows), "predictions.csv", "text/csv", on_click="ignore"
        )
        pages = math.ceil(len(all_cards) / _CARDS_PER_PAGE)
        page = st.session_state["page"] = min(st.session_state.get("page", 1), pages)
        if pages > 1:
            st.number_input(f"Page, of {pages}", 1, pages, key="page", width=160)
    shown = list(zip(uploads, all_cards, strict=True))
    shown = shown[(page - 1) * _CARDS_PER_PAGE : page * _CARDS_PER_PAGE]
    for upload, card in shown:
        card.draw(upload.getvalue(), run.reading)
    drawn = [(card.row, card.pictures) for _, card in shown if card.pictures]
    st.html(cards.grid(run, rows, drawn))


def _predict_uploads(run_name: str, uploads: Sequence[UploadedFile]) -> list[cards.Card]:
    """Returns a card per upload. Cards are cached per run until their photo is removed."""
    upload_ids, previous = (
        {upload.file_id for upload in uploads},
        st.session_state.get("results", {}),
    )
    cached = st.session_state["results"] = {
        key: card for key, card in previous.items() if key[1] in upload_ids
    }
    new = [upload for upload in uploads if (run_name, upload.file_id) not in cached]
    photos = PhotoList(
        [u.name for u in new], [NamedBytes(u.getvalue(), u.name) for u in new], places=[]
    )
    bar = st.empty()
    for done, (upload, result) in enumerate(
        zip(new, RUNS[run_name].with_maps(photos), strict=True), 1
    ):
        cached[run_name, upload.file_id] = cards.Card.from_prediction(*result)
        bar.progress(done / len(new), f"{done:,} of {len(new):,} photos")
    bar.empty()
    return [cached[run_name, upload.file_id] for upload in uploads]


def _as_csv(run: TrainedRun, rows: Sequence[Prediction]) -> str:
    """Returns the CSV text that `plantjax predict` would write."""
    header, text = tables.header(run.columns), io.StringIO()
    csv_files.write_to(text, header, csv_files.cells(header, rows))
    return text.getvalue()
