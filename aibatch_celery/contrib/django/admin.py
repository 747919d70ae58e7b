"""Admin pages for batches. They read through the client, so they work with every store."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from itertools import islice
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse, reverse_lazy
from django.views.decorators.http import require_http_methods

from ...api import current
from ...batch import Batch
from ...core.errors import AIBatchError, BatchNotFound, BatchNotReady, InvalidRequest
from ...core.progress import Status
from ...result import Result
from . import models

_FAILURES_SHOWN = 50
# Failures are found by reading the results in order, and a page must not take minutes.
_RESULTS_SEARCHED = 100_000


@admin.register(models.Batch)
class BatchAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_per_page = 50

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return _may(request, "cancel")

    def has_resume_permission(self, request: HttpRequest) -> bool:
        return _may(request, "resume")

    def get_urls(self) -> list[URLPattern]:
        def route(pattern: str, name: str, view: Callable[..., HttpResponse], *methods: str) -> URLPattern:
            guarded = self.admin_site.admin_view(require_http_methods(methods)(self._guarded(view)))
            # Where LoginRequiredMiddleware sends strangers.
            guarded.login_url = reverse_lazy("admin:login", current_app=self.admin_site.name)  # type: ignore[attr-defined]
            return path(pattern, guarded, name=f"aibatch_batch_{name}")

        return [
            route("", "changelist", self.list_view, "GET", "HEAD"),
            route("<str:batch_id>/", "change", self.detail_view, "GET", "HEAD"),
            route("<str:batch_id>/cancel/", "cancel", self.cancel_view, "GET", "HEAD", "POST"),
            route("<str:batch_id>/resume/", "resume", self.resume_view, "POST"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        filters = {name: request.GET.get(name) or None for name in ("status", "tag", "before")}
        found = list(current().batches(**filters, limit=self.list_per_page + 1))
        batches = found[: self.list_per_page]
        return self._page(
            request,
            "list",
            title="Select batch to view",
            batches=batches,
            older_than=batches[-1].id if len(found) > len(batches) else None,
            statuses=[(s.value, s.replace("_", " ").capitalize()) for s in Status if s != Status.HELD],
            filters=filters,
        )

    def detail_view(self, request: HttpRequest, batch_id: str) -> HttpResponse:
        batch = current().find(batch_id)
        return self._page(
            request,
            "detail",
            title="View batch",
            subtitle=batch.id,
            batch=batch,
            failures=_first_failures(batch),
            can_cancel=self.has_cancel_permission(request) and _is_cancellable(batch),
            can_resume=self.has_resume_permission(request) and _is_resumable(batch),
        )

    def cancel_view(self, request: HttpRequest, batch_id: str) -> HttpResponse:
        if not self.has_cancel_permission(request):
            raise PermissionDenied
        batch = current().find(batch_id)
        if not _is_cancellable(batch):
            self.message_user(request, f"Batch {batch.id} has nothing left to cancel.", messages.WARNING)
        elif request.method != "POST":
            return self._page(request, "cancel", title="Are you sure?", batch=batch)
        else:
            batch.cancel()
            self._note(request, batch, "cancelled")
        return self._redirect("change", batch.id)

    def resume_view(self, request: HttpRequest, batch_id: str) -> HttpResponse:
        if not self.has_resume_permission(request):
            raise PermissionDenied
        batch = current().find(batch_id)
        last_run = batch.task_id
        if _is_resumable(batch) and batch.resume().task_id != last_run:
            self._note(request, batch, "resumed")
        else:
            self.message_user(request, f"Batch {batch.id} has nothing to resume.", messages.WARNING)
        return self._redirect("change", batch.id)

    def _guarded(self, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: str) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            try:
                return view(request, **arguments)
            except (BatchNotFound, InvalidRequest) as error:
                self.message_user(request, str(error), messages.WARNING)
                return self._redirect("changelist")
            except AIBatchError as error:
                return self._page(request, "base", status=503, title="Batches cannot be read", problem=error)

        return guarded

    def _page(self, request: HttpRequest, name: str, status: int = 200, **context: Any) -> HttpResponse:
        request.current_app = self.admin_site.name
        context = {**self.admin_site.each_context(request), "opts": self.opts, **context}
        return TemplateResponse(request, f"admin/aibatch/batch/{name}.html", context, status=status)

    def _redirect(self, name: str, *args: str) -> HttpResponse:
        url = reverse(f"admin:aibatch_batch_{name}", args=args, current_app=self.admin_site.name)
        return HttpResponseRedirect(url)

    def _note(self, request: HttpRequest, batch: Batch, deed: str) -> None:
        self.log_change(request, models.Batch(pk=batch.id), f"{deed.capitalize()}.")
        self.message_user(request, f"Batch {batch.id} was {deed}.", messages.SUCCESS)


def _may(request: HttpRequest, verb: str) -> bool:
    user: Any = request.user
    return bool(user.has_perm(f"aibatch.{verb}_batch"))


def _is_cancellable(batch: Batch) -> bool:
    return batch.status != Status.CANCELLING and any(part.state != "settled" for part in batch.parts)


def _is_resumable(batch: Batch) -> bool:
    """Never a held batch: `resume()` would send it, and its transaction may have rolled back."""
    return batch.error is not None and batch.status != Status.CANCELLED


def _first_failures(batch: Batch) -> list[Result]:
    if batch.is_finished and batch.counts.failed:
        with suppress(BatchNotReady):
            failures = (result for result in islice(batch.results(), _RESULTS_SEARCHED) if not result.ok)
            return list(islice(failures, min(batch.counts.failed, _FAILURES_SHOWN)))
    return []
