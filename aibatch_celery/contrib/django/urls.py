from django.urls import path

from .views import webhook

app_name = "aibatch"
urlpatterns = [
    path("webhooks/<str:provider>/", webhook, name="webhook"),
    # Vendors do not follow the redirect of APPEND_SLASH.
    path("webhooks/<str:provider>", webhook),
]
