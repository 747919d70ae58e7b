from django.contrib import admin
from django.urls import include, path
from tickets import views

urlpatterns = [
    path("", views.index, name="index"),
    path("triage/", views.triage, name="triage"),
    path("admin/", admin.site.urls),
    path("aibatch/", include("aibatch_celery.contrib.django.urls")),
]
