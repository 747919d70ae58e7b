from flask import Blueprint, redirect, render_template, request, url_for

import aibatch_celery as aibatch

from .db import get_db
from .tasks import save

pages = Blueprint("pages", __name__)


@pages.get("/")
def index():
    tickets = get_db().execute("SELECT text, title FROM ticket ORDER BY id DESC LIMIT 100")
    return render_template("index.html", tickets=tickets)


@pages.post("/titles/")
def give_titles():
    texts = [line for line in request.form["tickets"].splitlines() if line.strip()]
    # Committed first, so that the callback finds the rows.
    with get_db() as db:
        tickets = {
            db.execute("INSERT INTO ticket (text) VALUES (?)", [text]).lastrowid: text for text in texts
        }
    if tickets:
        aibatch.submit(tickets, model="openai:gpt-5-mini", system="Give this ticket a title.").then(save.s())
    return redirect(url_for(".index"))
