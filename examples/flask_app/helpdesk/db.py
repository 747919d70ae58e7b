import sqlite3

from flask import current_app, g

SCHEMA = "CREATE TABLE IF NOT EXISTS ticket (id INTEGER PRIMARY KEY, text TEXT, title TEXT, tokens INTEGER)"


def get_db():
    if "db" not in g:
        g.db = sqlite3.connect(current_app.config["DATABASE"], timeout=30)
    return g.db


def close_db(error):
    if db := g.pop("db", None):
        db.close()


def init_app(app):
    app.teardown_appcontext(close_db)
    with app.app_context():
        get_db().execute(SCHEMA)
