from helpdesk import create_app

celery_app = create_app().extensions["celery"]
