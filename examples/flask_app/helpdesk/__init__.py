import os
from pathlib import Path

from flask import Flask

from aibatch_celery.contrib.flask import AIBatch, webhooks

from . import db, views

batches = AIBatch()


def create_app():
    app = Flask(__name__)
    folder = Path(os.environ.get("DATA_DIR", Path(app.root_path).parent))
    app.config.from_mapping(
        DATABASE=folder / "db.sqlite3",
        CELERY={"broker_url": f"sqla+sqlite:///{folder / 'broker.sqlite3'}"},
        AIBATCH_STORE_BACKEND=f"sqlite:///{folder / 'batches.sqlite3'}",
        AIBATCH_POLL_INTERVAL=1,
    )
    db.init_app(app)
    batches.init_app(app)
    app.register_blueprint(views.pages)
    app.register_blueprint(webhooks, url_prefix="/aibatch")
    return app
